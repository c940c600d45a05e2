"""LOMO features, the XQDA metric and the reference-set method. Nothing here needs torch."""
