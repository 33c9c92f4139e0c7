"""Coils with defects at given positions, in metres along and millimetres across."""

from dataclasses import replace

from millsight.core.coils import Coil, CoilDefect
from millsight.core.grading_rules import GradingRules
from millsight.grading.grader import grade_coil


def make_defect(start, length=0.01, across=500, label="pit", face="top", harmless=False):
    spans = (start, start + length), (across, across + 4)
    return CoilDefect(0, label, 0.8, (0, 0, 1, 1), harmless, face, "camera", *spans, 1000, "model")


def make_coil(defects, length=100, **fields):
    numbered = [replace(defect, id=number) for number, defect in enumerate(defects, 1)]
    return Coil("A", length, 1000, faces=("top", "bottom"), defects=numbered, **fields)


def grade_defects(defects, *rules, **settings):
    named_rules = [{"name": str(index)} | rule for index, rule in enumerate(rules)]
    return grade_coil(make_coil(defects), GradingRules(rule=named_rules, **settings))
