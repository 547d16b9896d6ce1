process BHGEN_HLASSO {
    tag "${meta.id}"
    label 'process_medium'

    input:
    tuple val(meta), path(toml), path(data)

    output:
    tuple val(meta), path("${prefix}.*"), emit: results
    path "versions.yml", emit: versions

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    bhgen hlasso --config ${toml} --threads ${task.cpus} --out "${prefix}" ${args}
    echo "${task.process}: \$(bhgen --version)" > versions.yml
    """
}
