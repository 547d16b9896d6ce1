"""Small inputs for the tests of the table-based readers."""

import numpy as np
from hypothesis import strategies as st

from bhgen_cli.io.vcf_sites import SiteFile
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import text
from bhgen_cli.variants import Variants


def variants(*rows):
    """From rows of "chromosome position id ref alt", with - for unknown."""
    cells = [[None if cell == "-" else cell for cell in row.split()] for row in rows]
    chromosome, position, ids, ref, alt = zip(*cells, strict=True)
    return Variants(text(chromosome), np.array(position, int), text(ids), text(ref), text(alt))


def sites_of(path):
    return Variants.concat([sites.variants for sites in SiteFile(path, Ledger()).batches()])


def tabbed(*lines):
    return "".join(line.replace(" ", "\t") + "\n" for line in lines)


def vcf(header, *records, samples=""):
    columns = "#CHROM POS ID REF ALT QUAL FILTER INFO" + samples
    return f"##fileformat=VCFv4.2\n##contig=<ID=1>\n{header}\n" + tabbed(columns, *records)


@st.composite
def damaged(draw, contents):
    """One of these files with a few stretches cut out or overwritten."""
    content = draw(st.sampled_from(list(contents)))
    junk = [
        "",
        "",
        "\n",
        "\t",
        " ",
        ",",
        "|",
        '"',
        "#",
        "-1",
        "0",
        ".",
        "NA",
        "1e999",
        "9" * 25,
        "é",
    ]
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        end = start + draw(st.sampled_from([0, 1, 2, 5, 20, 1000]))
        content = content[:start] + draw(st.sampled_from(junk)) + content[end:]
    return content


ANNOTATED = vcf(
    '##INFO=<ID=CADD,Number=A,Type=Float,Description="x">\n'
    '##INFO=<ID=AC,Number=A,Type=Integer,Description="x">\n'
    '##INFO=<ID=KNOWN,Number=0,Type=Flag,Description="x">\n'
    '##INFO=<ID=CSQ,Number=.,Type=String,Description="VEP. Format: Allele|Consequence|IMPACT|'
    'SYMBOL|SIFT">',
    "1 100 rs1 A G . . AC=1;CADD=3;CSQ=G|upstream_gene_variant|MODIFIER|G2|,"
    "G|missense_variant|MODERATE|G1|deleterious(0.01)",
    "1 200 rs2 CAA CA,C . . CADD=5,.;KNOWN;CSQ=A|frameshift_variant|HIGH|G1|,"
    "-|intron_variant|MODIFIER|G2|",
    "1 900 . T C . . CADD=1;CSQ=C|intergenic_variant|MODIFIER||",
)
# The variants of that file.
STUDY = variants("1 100 rs1 A G", "1 200 rs2a CAA CA", "1 200 rs2b CAA C", "1 900 rs3 T C")
