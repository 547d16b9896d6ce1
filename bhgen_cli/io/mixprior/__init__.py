"""The inputs of mixprior: this study, an earlier one, and the prior components."""
