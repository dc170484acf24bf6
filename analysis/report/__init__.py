"""A `Study` of results, the tables and figures drawn from it, and the formats that write them."""
