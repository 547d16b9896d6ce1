process BHGEN_MERGE {
    tag "${meta.id}"
    label 'process_single'

    input:
    tuple val(meta), path(shards, stageAs: 'shards/*')

    output:
    tuple val(meta), path("${prefix}.*"), emit: results
    path "versions.yml", emit: versions

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    bhgen merge shards/*.run.json --threads ${task.cpus} --out "${prefix}" ${args}
    echo "${task.process}: \$(bhgen --version)" > versions.yml
    """
}
