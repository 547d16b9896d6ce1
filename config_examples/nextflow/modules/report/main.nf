process BHGEN_REPORT {
    tag "${meta.id}"
    label 'process_single'

    input:
    tuple val(meta), path(results, stageAs: 'run/*')

    output:
    tuple val(meta), path("${prefix}.report.html"), emit: html
    path "versions.yml", emit: versions

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    bhgen report run/*.run.json --out "${prefix}" ${args}
    echo "${task.process}: \$(bhgen --version)" > versions.yml
    """
}
