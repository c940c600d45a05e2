# The default method on all of MSMT17, at the paper's budget. Not run yet.
extends: market1501-full
