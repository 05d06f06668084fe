"""The two implementations of `pc_adv.core.backend`, which is the module to import."""
