from contextlib import suppress
from pathlib import Path

import pysam
import pytest
from hypothesis import given

from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.genes import GeneOptions, read_genes
from bhgen_cli.io.pathways import PathwayOptions, read_pathways
from bhgen_cli.ledger import Ledger
from tests.unit.reader_helpers import ANNOTATED, STUDY, damaged, sites_of, tabbed, variants


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genes")

    def write(name, content):
        (folder / name).write_text(content, encoding="utf-8")
        return folder / name

    return write


def members(path, study=STUDY, ledger=None, **options):
    ledger = ledger or Ledger()
    found = read_genes(GeneOptions(path, **options), ledger).assign(study, ledger)
    return {gene: found.variant[found.gene == i].tolist() for i, gene in enumerate(found.genes)}


LISTS = {
    "table": tabbed("variant_id gene", "rs2b G2", "gone G3", "rs2a G1", "rs1 G1", "rs3 NA"),
    "other names": "Symbol,SNP\nG1,rs1\nG1,rs2a\nG2,rs2b\nG1,rs1\n",
    "headerless": "rs1 G1\nrs2a G1\nrs2b G2\n",
    "by place": tabbed(
        "CHR POS REF ALT gene", "chr1 100 A G G1", "1 200 CA C G1", "1 200 CAA C G2"
    ),
    "regenie": "G2 1 200 1:200:CAA:C\nG1 1 100 1:200:CA:C,1:100:A:G,1:7:A:C\n",
    "regenie annotations": "rs1 G1 lof\nrs2a G1 lof\nrs2b G2 missense\n",
    "saige": "G1 var rs2a rs1\nG1 anno lof lof\nG1 weight 1 2\nG2 var rs2b\nG2 anno lof\n",
    "old saige": tabbed("G1 chr1:100_A/G chr1:200_CA/C", "G2 chr1:200_CAA/C"),
    "vep": ANNOTATED,
}


@pytest.mark.parametrize("form", LISTS)
def test_lists_of_variants(write, form):
    ledger = Ledger()
    assert members(write("genes", LISTS[form]), ledger=ledger) == {"G1": [0, 1], "G2": [2]}
    assert ledger.dropped[0].ids.to_pylist() == ["rs3"]


# G1 is 100-199 and G2 is 101-200, so each end has a variant just inside and one just outside.
REGIONS = {
    "a.bed": "track name=x\n" + tabbed("chr1 100 200 G2", "chr1 99 199 G1"),
    "bed6.txt": tabbed("chr1 99 199 G1 0 +", "chr1 100 200 G2 0 -"),
    "glist": "1 100 199 G1\n1 101 200 G2\nX 1 999 G2\n",
    "ranges.csv": "gene.id,chr,start,end,gene.name\nE1,1,100,199,G1\nE2,1,101,200,G2\n",
    "a.gtf": '1\ts\tgene\t100\t199\t.\t+\t.\tgene_id "E1"; gene_name "G1";\n'
    '1\ts\tgene\t101\t200\t.\t-\t.\tgene_id "G2";\n',
    "exons.txt": '1\ts\texon\t190\t199\t.\t+\t.\t gene_id "G1";\n'
    '1\ts\texon\t100\t110\t.\t+\t.\t gene_id "G1";\n1\ts\texon\t101\t200\t.\t+\t.\tgene_id "G2";\n',
    "a.gff3": "##gff-version 3\n"
    + tabbed(
        "NC_000001.11 s region 1 9999 . + . ID=chr",
        "NC_000001.11 s gene 100 199 . + . ID=gene:1;Name=G%31",
        "NC_000001.11 s mRNA 1 999 . + . ID=t;Parent=gene:1;Name=T",
        "NC_000001.11 s pseudogene 101 200 . + . ID=G2",
        "##FASTA",
        "ACGT",
    ),
}


@pytest.mark.parametrize("name", REGIONS)
def test_regions_include_exactly_their_ends(write, name):
    study = variants(*(f"1 {p} v{p} A G" for p in (99, 100, 101, 199, 200, 201)))
    path = write(name, REGIONS[name])
    assert members(path, study) == {"G1": [1, 2, 3], "G2": [2, 3, 4]}
    assert members(path, study, gene_flank=1)["G1"] == [0, 1, 2, 3, 4]


def test_genes_from_the_study_s_own_bcf(write):
    bcf = write("a.bcf", "")
    source = pysam.VariantFile(write("a.vcf", ANNOTATED))
    with pysam.VariantFile(bcf, "wb", header=source.header) as copy:
        for record in source:
            copy.write(record)
    gene_map = read_genes(GeneOptions(Path("vcf")), Ledger(), [bcf])
    variant, gene = gene_map.members(STUDY)
    assert (variant.tolist(), [gene_map.names[i] for i in gene]) == ([0, 1, 2], ["G1", "G1", "G2"])
    with pytest.raises(UsageError, match="needs variants from a VCF"):
        read_genes(GeneOptions(Path("vcf")), Ledger())


def test_a_cell_may_name_several_genes(write):
    assert members(write("g", tabbed("id gene", "rs1 A,B", "rs3 B"))) == {"A": [0], "B": [0, 3]}


@pytest.mark.parametrize("date", ["2-Sep", "Sep-02", "2024-03-01", "3/1/2024", "2.31E+13"])
def test_gene_names_that_became_dates_are_reported(write, date):
    ledger = Ledger()
    members(write("g", tabbed("id gene", f"rs1 {date}", "rs3 SEPT2", "rs2a DEC1")), ledger=ledger)
    assert f"dates made by a spreadsheet ({date})" in ledger.warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("G1 var rs1 rs3\nG1 anno lof\n", "line 2: this anno line"),
        ("variant_id\tgene\nkgp1\tG1\n", "another id style"),
        ("1 5000 6000 G1\n", "genome build"),
        ("1 300 100 G1\n", "before the start"),
        ("1 100 300\n", "no gene names"),
        ("\x6c\x1b\x01", "PLINK genotypes"),
    ],
)
def test_bad_gene_maps_are_refused(write, content, cause):
    with pytest.raises(DataError, match=cause):
        members(write("bad", content))


@given(damaged([*LISTS.values(), *REGIONS.values()]))
def test_a_damaged_gene_map_is_read_or_refused(write, content):
    with suppress(DataError):
        assert members(write("damaged", content))


def gaf(gene, qualifier, term):
    return (
        f"DB\tID{gene}\t{gene}\t{qualifier}\t{term}\tREF\tIDA\t\tP\t\t\tgene\ttaxon:1\t2020\tDB\n"
    )


SETS = {
    "a.gmt": "GO:1\tfirst set\tA\tb\tZ\nGO:2\t\tb\nGO:3\tother\tZ\n",
    "gmt.txt": "GO:1\tfirst set\tA\tB\tZ\nGO:2\tna\tB\n",
    "a.tsv": tabbed("gene pathway", "A GO:1", "B GO:1", "B GO:2", "B GO:2"),
    "a.csv": "Pathway,Gene\nGO:1,A\nGO:1,B\nGO:2,B\n",
    "a.gaf": "!gaf-version: 2.2\n"
    + gaf("A", "", "GO:1")
    + gaf("B", "enables", "GO:1")
    + gaf("B", "", "GO:2")
    + gaf("C", "NOT|enables", "GO:2"),
}
OBO = (
    "[Term]\nid: GO:1\nis_a: GO:8 ! up\nrelationship: regulates GO:7\n\n"
    "[Term]\nid: GO:20\nalt_id: GO:2\nrelationship: part_of GO:9\n\n"
    "[Term]\nid: GO:9\nis_a: GO:8\nis_a: GO:20\n\n[Typedef]\nid: GO:8\nis_a: GO:6\n"
)


def sets(path, ontology=None, genes="ABC", ledger=None):
    found = read_pathways(PathwayOptions(path, ontology), list(genes), ledger or Ledger())
    return dict(zip(found.names, found.member.T.astype(int).tolist(), strict=True))


@pytest.mark.parametrize("name", SETS)
def test_forms_of_pathways(write, name):
    ledger = Ledger()
    assert sets(write(name, SETS[name]), ledger=ledger) == {"GO:1": [1, 1, 0], "GO:2": [0, 1, 0]}
    assert ledger.dropped[0].ids.to_pylist() == ["C"]


def test_genes_join_ancestors_by_is_a_and_part_of_only(write):
    assert sets(write("a.gaf", SETS["a.gaf"]), write("a.obo", OBO)) == {
        "GO:1": [1, 1, 0],
        "GO:20": [0, 1, 0],
        "GO:8": [1, 1, 0],
        "GO:9": [0, 1, 0],
    }


def test_pathways_with_other_gene_ids_are_refused(write):
    with pytest.raises(DataError, match="another id style"):
        sets(write("a.gmt", SETS["a.gmt"]), genes=["ENSG01"])


@given(damaged(SETS.values()), damaged([OBO]))
def test_damaged_pathways_are_read_or_refused(write, content, ontology):
    with suppress(DataError):
        assert sets(write("damaged", content), write("damaged.obo", ontology))


@pytest.mark.parametrize(
    ("name", "gene"),
    [
        ("gene-models/ENST00000422159.gff", "GHRL"),
        ("gene-models/ensembl_gtf.txt", "amx-2"),
        ("gene-models/gencode-v19.gtf", "DDX11L1"),
        ("gene-models/gencode19.genes.tsv.gz", "OR4F5"),
        ("gene-models/glist-hg19", "A1BG"),
        ("gene-models/ncbi_gff3.txt", "MSMEG_0013"),
        ("bed-tracks/knownGene.hg18.chr21.bed", "uc002yip.1"),
        ("bvs-example/InformData.regions.tsv", "CHRNB2"),
        ("regenie-example/example_3chr.setlist", "SET4"),
        ("saige-formats/groupFile_geneBasedtest.txt", "seedNum_126860"),
        ("snpeff-ann/test03.ann.vcf.gz", "WASH7P"),
        ("snpeff-ann/test57.vcf", "Xkr4"),
        ("vep-csq/split-vep.vcf", "OR4F5"),
        ("vep-csq/split-vep.4.vcf", "OR4F5"),
    ],
)
def test_public_gene_maps_load(shared, name, gene):
    assert gene in read_genes(GeneOptions(shared / "data" / name), Ledger()).names


def test_public_group_files_agree(shared):
    folder = shared / "data/saige-formats"
    study = sites_of(folder / "genotype_100markers.vcf.gz")
    expected = {"GENE1": list(range(50)), "GENE2": list(range(50, 100))}
    assert members(folder / "group_new_snpid.txt", study) == expected
    assert members(folder / "group_new_chrposa1a2_withWeights.txt", study) == expected


@pytest.mark.parametrize(
    ("name", "gene", "pathway"),
    [
        ("gmt/hsapiens_REAC_subset.gmt", "BRCA1", "REAC:5633007"),
        ("go-dna-repair/dna_repair_gene_go.tsv.gz", "ABL1", "GO:0000278"),
        ("go-dna-repair/dna_repair_pathways.tsv", "ACTB", "GO:0000724"),
        ("go-gaf/mgi.gaf", "Cfl1", "GO:0051015"),
        ("go-gaf/test-qualifiers-2.2.gaf", "dis1", "GO:0035371"),
        ("go-gaf/truncated-pombase.gaf", "ypf1", "GO:1990578"),
    ],
)
def test_public_pathways_load(shared, name, gene, pathway):
    ontology = shared / "data/go-gaf/goslim_generic.obo" if "gaf" in name else None
    assert pathway in sets(shared / "data" / name, ontology, [gene])
