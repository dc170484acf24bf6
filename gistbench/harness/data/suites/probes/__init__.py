"""The suite `probes`: tables with one thing changed in growing doses, to show which skill a method lacks."""
