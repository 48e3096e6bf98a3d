"""A scorer of our own. Telling three languages apart needs no model."""

import re

COMMON_WORDS = {
    "English": "the and you your is are to of for we our it not can will that with within",
    "French": "le les des du et vous votre nous est sont pas ne pour une au aux à jours",
    "Spanish": "el los las del y su tu para por una con se que sí días puede puedes es",
}


def same_language(case, output):
    words = re.findall(r"\w+", output.lower())
    counts = {name: sum(word in common.split() for word in words) for name, common in COMMON_WORDS.items()}
    language = max(counts, key=counts.get)
    return language == case["language"], f"The customer wrote in {case['language']}, and the reply is in {language}."
