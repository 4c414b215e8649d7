"""Where session logs are kept: the contract, and the two stores that ship."""
