"""Studies for the tests and the validation of `genepath`."""

import numpy as np
import pandas as pd
from scipy import stats

from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.genepath.chain import GenepathChain, Problem
from bhgen_cli.models.genepath.data import prepare
from bhgen_cli.models.genepath.fit import fit
from bhgen_cli.models.genepath.linkage import find_links
from bhgen_cli.models.genepath.prior import Prior
from bhgen_cli.models.genepath.strata import Strata
from bhgen_cli.models.regression import Design
from bhgen_cli.simulate.genepath import draw_cases
from bhgen_cli.simulate.genotypes import draw_genotypes


def draw_status(rng, predictor, size, cases=1):
    """Who is a case, and the matched set of each person."""
    is_case = draw_cases(predictor.reshape(-1, size), cases, rng)
    return is_case.ravel(), np.repeat(np.arange(len(is_case)), size)


def prepare_arrays(counts, is_case, stratum, offset=None, covariates=None):
    n = len(is_case)
    covariates = np.zeros((n, 0)) if covariates is None else covariates.reshape(n, -1)
    design = Design.of(covariates, [f"x{k}" for k in range(covariates.shape[1])])
    strata = Strata.unmatched(is_case) if stratum is None else Strata.matched(is_case, stratum)
    offset = np.zeros(n) if offset is None else offset
    return prepare(strata, design, offset, counts.astype(np.float32))


def fit_arrays(
    counts, gene, is_case, stratum, model, variant=None, member=None, terms=(), seed=1, **people
):
    variant = np.arange(len(gene)) if variant is None else variant
    member = np.zeros((gene.max() + 1, 0), bool) if member is None else member
    prior = Prior(gene, variant, member, np.array(terms, np.int64), model)
    data = prepare_arrays(counts, is_case, stratum, **people)
    return fit(data, prior, [f"term{k}" for k in terms], Sampling(seed=seed))


def prior_ranks(rng, model, replicates):
    """Where each true parameter falls in its posterior, from 0 to 1, for studies from the prior."""
    n_genes, n, phi = 10, 240, 0.2
    gene = np.repeat(np.arange(n_genes), 2)
    ranks = []
    for _ in range(replicates):
        member = rng.random((n_genes, 6)) < 0.4
        prior = Prior(gene, np.arange(len(gene)), member, np.array([0]), model, phi)
        pi = rng.normal([-1.5 if model == 1 else 0, 0])
        sigma, tau = np.sqrt(stats.invgamma.rvs(3, scale=0.5, size=2, random_state=rng))
        covariance = tau**2 * prior.correlation() + sigma**2 * np.eye(n_genes)
        beta = rng.multivariate_normal(pi[0] + pi[1] * member[:, 0], covariance)
        effect = np.exp(beta) if model == 1 else np.maximum(beta, 0)
        sign = rng.choice([-1, 0, 1], len(gene), p=[phi, 1 - 2 * phi, phi])
        counts = draw_genotypes(rng, n, np.full(len(gene), 0.3), 0.7)
        data = prepare_arrays(counts, *draw_status(rng, (sign * effect[gene]) @ counts, size=2))
        links = find_links(data.genotypes, prior.variant)
        chain = GenepathChain(Problem(data, prior, links, np.zeros((n_genes, 0), bool)), rng)
        for _ in range(3):
            chain.advance(48, True)
        draws = chain.advance(640, False).draws
        ranks.append((draws < [*pi, sigma, tau]).mean(axis=0))
    return dict(zip(["intercept", "pathway", "sigma", "tau"], np.transpose(ranks), strict=True))


def uniformity(ranks):
    return stats.kstest(ranks, "uniform").pvalue


def write_vcf(path, ids, names, counts):
    """`counts` is [variants, people], with -1 for missing."""
    calls = np.array(["0/0", "0/1", "1/1", "./."])
    lines = [
        "##fileformat=VCFv4.2",
        "##contig=<ID=1>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *ids]),
    ]
    for k, (name, row) in enumerate(zip(names, counts, strict=True)):
        lines.append("\t".join([f"1\t{100 * (k + 1)}\t{name}\tA\tG\t.\t.\t.\tGT", *calls[row]]))
    path.write_text("\n".join(lines) + "\n")


def write_study(folder, people, counts, genes, names=None):
    """Writes a table of `people`, their genotypes and a gene for each. Returns the options."""
    ids = [f"P{k}" for k in range(counts.shape[1])]
    names = names or [f"snp{k + 1}" for k in range(len(counts))]
    write_vcf(folder / "study.vcf", ids, names, counts)
    pd.DataFrame({"IID": ids, **people}).to_csv(folder / "pheno.tsv", sep="\t", index=False)
    pd.DataFrame({"variant_id": names, "gene": genes}).to_csv(folder / "genes.csv", index=False)
    files = ["--vcf", folder / "study.vcf", "--pheno", folder / "pheno.tsv"]
    return [
        *files,
        "--genes",
        folder / "genes.csv",
        "--pheno-name",
        "case",
        "--out",
        folder / "fit",
    ]


def write_infert(folder, shared):
    """The infertility study, with one made-up SNP."""
    women = pd.read_csv(shared / "data/infert/infert.csv").iloc[:, 1:]
    counts = draw_genotypes(np.random.default_rng(0), len(women), np.array([0.2]))
    return [*write_study(folder, women, counts, ["GENE"]), "--strata", "stratum"]


def write_crohn(folder, shared):
    """Each affected child and its three pseudo-controls. Returns the options, and each SNP's r²
    with IGR2063b_1. The trios are unphased, so the alleles passed on by each parent are known only
    up to their order, which is taken alike at every SNP. An untyped member leaves the set untyped.
    """
    source = shared / "data/crohn-trios"
    ped = pd.read_csv(source / "crohn.ped", sep="\t", header=None)
    names = pd.read_csv(source / "crohn.map", sep="\t", header=None)[1].tolist()
    alleles = ped.iloc[:, 6:].to_numpy().reshape(len(ped), -1, 2)
    copies = (alleles == alleles.max(axis=(0, 2))[:, None]).sum(axis=2)
    copies[(alleles == 0).any(axis=2)] = -1
    row = {person: k for k, person in enumerate(zip(ped[0], ped[1], strict=True))}
    sets = []
    for child in np.flatnonzero(ped[2] != 0):
        father, mother = (copies[row[ped[0][child], ped[k][child]]] for k in (2, 3))
        passed = np.clip(copies[child] - (mother > 0), father == 2, father > 0)
        other = copies[child] - passed
        four = np.array([a + b for a in (passed, father - passed) for b in (other, mother - other)])
        sets.append(np.where(np.min([father, mother, copies[child]], axis=0) < 0, -1, four))
    counts = np.concatenate(sets).T
    people = {"case": np.tile([1, 0, 0, 0], len(sets)), "trio": np.repeat(range(len(sets)), 4)}
    typed = pd.DataFrame(np.where(copies < 0, np.nan, copies), columns=names)
    options = [*write_study(folder, people, counts, "5q31", names), "--strata", "trio"]
    return options, typed.corrwith(typed["IGR2063b_1"]) ** 2


# clogit(case ~ age + smoker + offset(weight) + strata(set), read.delim("pheno.tsv")), survival 3.5,
# on the table of `write_several_cases`: each estimate and its standard error.
CLOGIT = {"age": (0.063977, 0.00849671), "smoker": (0.175836, 0.16695167)}


def write_several_cases(folder):
    """Sets of 2:2, 3:1 and 3:5, and one of 60:90, with offsets and one null SNP."""
    rng = np.random.default_rng(8)
    shapes = [(4, 2, 60), (4, 3, 40), (8, 3, 30), (150, 60, 1)]
    parts = []
    for size, cases, sets in shapes:
        n = size * sets
        part = pd.DataFrame(
            {"age": rng.normal(50, 10, n).round(1), "smoker": rng.integers(2, size=n)}
        )
        part["weight"] = np.log(rng.choice([1, 4], n) + part.smoker).round(4)
        predictor = (0.05 * part.age + 0.7 * part.smoker + part.weight).to_numpy()
        is_case, stratum = draw_status(rng, predictor, size, cases)
        parts.append(part.assign(case=1 * is_case, set=100 * len(parts) + stratum))
    people = pd.concat(parts, ignore_index=True)
    counts = draw_genotypes(rng, len(people), np.array([0.2]))
    model = ["--strata", "set", "--offset", "weight", "--covar-name", "age,smoker"]
    return [*write_study(folder, people, counts, ["GENE"]), *model]
