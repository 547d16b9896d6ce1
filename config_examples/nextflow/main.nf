#!/usr/bin/env nextflow
// Runs bhgen on each study of a samplesheet, and ends in a report for each.
//
//   nextflow run main.nf                       # a simulated study for each command
//   nextflow run main.nf --input studies.csv   # columns: id, command, toml, data (a glob)
//
// A study's files are staged beside its TOML file, which must name them without folders.

include { BHGEN_SIMULATE } from './modules/simulate/main'
include { BHGEN_GENEPATH } from './modules/genepath/main'
include { BHGEN_POOL_DESIGN } from './modules/pool_design/main'
include { BHGEN_HLASSO } from './modules/hlasso/main'
include { BHGEN_QUANTILE_RANK } from './modules/quantile_rank/main'
include { BHGEN_BRSVD } from './modules/brsvd/main'
include { BHGEN_IBRI as IBRI_FIT; BHGEN_IBRI as IBRI_SHARD } from './modules/ibri/main'
include { BHGEN_MIXPRIOR as MIXPRIOR_FIT; BHGEN_MIXPRIOR as MIXPRIOR_SHARD } from './modules/mixprior/main'
include { BHGEN_POOL_TEST as POOL_TEST_FIT; BHGEN_POOL_TEST as POOL_TEST_SHARD } from './modules/pool_test/main'
include { BHGEN_MERGE } from './modules/merge/main'
include { BHGEN_REPORT } from './modules/report/main'

def only(studies, command) {
    return studies.filter { meta, _toml, _data -> meta.command == command }
}

// A task for each shard, with the fit's files among its data.
def scatter(studies, fits) {
    return studies
        .join(fits)
        .flatMap { meta, toml, data, fit ->
            (1..(params.shards as int)).collect { shard -> [meta + [shard: shard], toml, data + fit] }
        }
}

workflow {
    def commands = ['ibri', 'genepath', 'mixprior', 'pool-test', 'pool-design', 'hlasso', 'quantile-rank', 'brsvd']
    def given = params.input
        ? channel.fromPath(params.input).splitCsv(header: true).map { row ->
            [[id: row.id, command: row.command], file(row.toml), row.data ? files(row.data) : []]
        }
        : channel.empty()
    BHGEN_SIMULATE(channel.fromList(params.input ? [] : commands).map { name -> [id: name, command: name] })
    def studies = given
        .mix(BHGEN_SIMULATE.out.study)
        .map { meta, toml, data -> [meta, toml, data.findAll { item -> item.name != toml.name }] }

    IBRI_FIT(only(studies, 'ibri'))
    IBRI_SHARD(scatter(studies, IBRI_FIT.out.results))
    MIXPRIOR_FIT(only(studies, 'mixprior'))
    MIXPRIOR_SHARD(scatter(studies, MIXPRIOR_FIT.out.results))
    POOL_TEST_FIT(only(studies, 'pool-test'))
    POOL_TEST_SHARD(scatter(studies, POOL_TEST_FIT.out.results))
    BHGEN_MERGE(
        IBRI_SHARD.out.results
            .mix(MIXPRIOR_SHARD.out.results, POOL_TEST_SHARD.out.results)
            .map { meta, parts -> [meta.subMap(['id', 'command']), parts] }
            .groupTuple(size: params.shards as int)
            .map { meta, parts -> [meta, parts.flatten()] }
    )

    BHGEN_GENEPATH(only(studies, 'genepath'))
    BHGEN_POOL_DESIGN(only(studies, 'pool-design'))
    BHGEN_HLASSO(only(studies, 'hlasso'))
    BHGEN_QUANTILE_RANK(only(studies, 'quantile-rank'))
    BHGEN_BRSVD(only(studies, 'brsvd'))

    BHGEN_REPORT(
        BHGEN_MERGE.out.results.mix(
            BHGEN_GENEPATH.out.results,
            BHGEN_POOL_DESIGN.out.results,
            BHGEN_HLASSO.out.results,
            BHGEN_QUANTILE_RANK.out.results,
            BHGEN_BRSVD.out.results,
        )
    )
}
