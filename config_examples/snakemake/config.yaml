results: results
shards: 4
threads: 2
commands: [ibri, genepath, mixprior, pool-test, pool-design, hlasso, quantile-rank, brsvd]
# Each command's TOML file, such as {mixprior: my-gwas.toml}. A command with none analyses a
# simulated study.
studies: {}
