"""`gradient-cut`: a write leaves something out of the graph, so a gradient does not get through."""
