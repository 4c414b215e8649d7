"""The stages that only actions have. `reach.pipeline` puts them in order, among those of `governance.stages`."""
