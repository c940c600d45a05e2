"""Starting ranks: as local processes, under an outside launcher, or as Ray actors."""
