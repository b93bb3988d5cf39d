"""An evaluate job's report as one HTML page that needs no network and no JavaScript."""
