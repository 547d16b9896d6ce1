process BHGEN_SIMULATE {
    tag "${meta.id}"
    label 'process_single'

    input:
    val meta

    output:
    tuple val(meta), path("${prefix}.toml"), path("${prefix}.*", arity: '1..*'), emit: study
    path "versions.yml", emit: versions

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    bhgen simulate ${meta.command} --out "${prefix}" ${args}
    echo "${task.process}: \$(bhgen --version)" > versions.yml
    """
}
