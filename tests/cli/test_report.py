import re

ATTACK = "<script>alert(1)</script>$\\frac$"


def test_report_is_offline_and_escapes_names(bhgen, tmp_path):
    bhgen("simulate", "ibri", "--out", "s")
    genes = tmp_path / "s.genes.tsv"
    header, *lines = genes.read_text().splitlines()
    genes.write_text("\n".join([header, *(line + ATTACK for line in lines)]))
    inputs = ["--vcf", "s.vcf.gz", "--pheno", "s.pheno.tsv", "--pheno-name", "trait"]
    inputs += ["--genes", genes]
    bhgen("ibri", *inputs, "--scan", "--out", "r", "--compress", "--report")
    page = (tmp_path / "r.report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    assert "Variants along the top genes" in page

    bhgen("report", "r", "--out", "again.html")
    assert (tmp_path / "again.html").read_text() == page


def test_report_of_no_run(bhgen):
    assert "absent.run.json does not exist" in bhgen("report", "absent", status=1).stderr
