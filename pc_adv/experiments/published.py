"""The accuracies in % that the DeepSym paper's text gives for its poolings. Nothing is read off its plots."""

# Clean on PointNet, DeepSets and DSS, and then under PGD-200. The first three rows stand under its Figure 3.
TABLE_3 = {
    "max": (80.5, 71.1, 78.8, 16.1, 21.8, 21.5),
    "sum": (76.3, 54.1, 73.3, 25.1, 24.8, 25.3),
    "median": (84.6, 72.7, 82.4, 7.5, 11.0, 9.3),
    "att": (73.5, 52.3, 72.8, 22.1, 23.2, 23.9),
    "att-gate": (75.1, 63.9, 73.3, 23.2, 24.8, 26.1),
    "pma": (73.9, 51.9, 72.5, 25.4, 20.9, 23.9),
    "fspool": (82.8, 73.8, 81.5, 29.8, 25.3, 26.1),
    "softpool": (79.8, 72.1, 80.2, 30.1, 24.9, 26.5),
    "deepsym": (82.7, 74.2, 81.6, 33.6, 26.9, 31.4),
}
# FGSM, BIM, MIM, SPSA, NES and evolution.
TABLE_4 = {
    "max": (72.8, 24.3, 23.5, 69.2, 67.1, 53.4),
    "median": (77.6, 23.3, 14.5, 71.1, 65.2, 57.8),
    "sum": (44.4, 33.5, 37.5, 65.3, 62.3, 52.7),
    "att": (43.1, 33.1, 35.0, 68.1, 64.8, 55.9),
    "att-gate": (43.9, 34.2, 33.9, 70.2, 65.9, 55.8),
    "pma": (47.2, 31.9, 30.1, 67.2, 64.1, 53.4),
    "fspool": (61.3, 45.4, 48.0, 72.8, 71.9, 69.9),
    "softpool": (62.1, 47.6, 45.1, 69.2, 68.5, 70.0),
    "deepsym": (61.4, 52.5, 55.4, 72.4, 72.1, 73.1),
}
# From here on, PointNet's clean accuracy and that under PGD-200.
TABLE_7 = {
    "max": (75.2, 16.8),
    "median": (68.4, 8.2),
    "sum": (63.5, 18.3),
    "att": (62.7, 17.9),
    "att-gate": (59.8, 17.1),
    "pma": (61.2, 16.2),
    "fspool": (76.8, 20.1),
    "softpool": (73.2, 17.2),
    "deepsym": (76.7, 22.8),
}
# Section 5.2 gives DeepSym's figure, and its lead over the other two.
FIGURE_6A = {"deepsym": (88.5, 45.2), "max": (None, 45.2 - 17.9), "softpool": (None, 45.2 - 4.0)}
FIGURE_6B = {"deepsym": (None, 47.0), "max": (None, 47.0 - 28.5), "softpool": (None, 47.0 - 6.5)}
