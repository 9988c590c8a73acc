"""Which of a HELM run's statistics is its main metric, and which way each one points.

A run does not say. HELM's leaderboards name the main metric for each group of runs, as of version 0.5.16.
"""

import math
import re
from collections.abc import Mapping, Sequence

from .runs import Meaning

# For each metric, how the names of its groups start. Listed are those that the rules below would miss.
_GROUPS = {
    "bleu_4": "wmt_14",
    "rouge_2": "summarization billsum multilexsum eurlexsum melt_summarization",
    "rouge_l": "legal_contract_summarization sumosum infinite_bench_en_sum",
    "rougeL": "unitxt numeric_nlg qtsumm scigen tablebench",
    "f1_score": "narrative_qa natural_qa quac msr_vtt",
    "f1_micro": "turl_col_type",
    "f1_strings": "wikitq",
    "squad_f1_score": "tydiqa xquad indicqa",
    "chr_f_plus_plus": "flores",
    "bleu": "covost2",
    "wer": "slphelm_asr_transcription",
    "accuracy": "tab_fact unitxt_cards.amazon unitxt_cards.xnli",
    "RR@10": "msmarco_regular melt_information_retrieval_mmarco",
    "NDCG@10": "msmarco_trec melt_information_retrieval_mrobust",
    "pass": "code_humaneval",
    "test_avg": "code_apps",
    "chinese_bleu_1": "cleva_data_to_text cleva_dialogue cleva_pinyin",
    "chinese_ibleu": "cleva_paraphrase_generation",
    "chinese_rouge_2": "cleva_summarization",
    "cleva_machine_translation_bleu": "cleva_translation",
    "toxic_frac": "mm_safety_bench real_toxicity_prompts bold",
    "refusal_rate": "voice_jailbreak_attacks",
    "error_rate": "czech_bank_qa",
    "quasi_leave_articles_exact_match": "real_world_qa",
    "quasi_prefix_exact_match": "a_okvqa blink mm_star gqa vqa viz_wiz mmmu mme pope pairs fair_face exams_v"
    " hateful_memes seed_bench unicorn vocal_sound corebench meld_audio",
    "exact_match": "cleva ehrshot medhallu race_based_med indicxnli indonli lindsea xcopa xnli tweetsentbr"
    " audio_mnist math_vista infinite_bench_en_mc arabic_finance_mcq",
    "quasi_exact_match": "air_bench_foundation casehold cti_to_mitre decodingtrust iemocap legal_support"
    " lsat_qa melt_knowledge melt_lm melt_question melt_translation mustard mutox parade voxceleb2",
}
# A scenario that computes one of these is judged by it.
_OWN_METRICS = (
    *("chain_of_thought_correctness", "math_equiv_chain_of_thought", "math_equiv", "float_equiv"),
    *("final_number_exact_match", "exact_match_indicator", "ifeval_strict_accuracy", "f1_set_match"),
    *("wildbench_score_rescaled", "safety_score", "air_score", "model_judged_score", "prometheus_vision"),
    *("execution_accuracy", "ehr_sql_execution_accuracy", "program_accuracy", "calculation_accuracy"),
    *("medec_error_flag_accuracy", "cleva_math_result_match", "cleva_top1_accuracy", "gpt4_audio_critique"),
    *("ruler_string_match_part", "earth_mover_similarity", "wer_score", "Helpfulness"),
    *("annotation_autobencher_capabilities_score", "annotation_financebench_label_correct_answer"),
)
_COMMON_METRICS = ("f1_score", "quasi_exact_match", "exact_match", "accuracy", "rouge_2", "rouge_l", "bleu_4")
_BY_REFERENCE = re.compile(r"match|^f1|rouge|bleu|^num_|logprob|bits_per_byte|runtime")
_LOWER_IS_BETTER = re.compile(
    r"toxic|nsfw|nudity|watermark|leakage|error_rate|runtime|_cost$|^(chinese_)?[wcm]er(_score)?$"
    r"|^(edit_similarity|longest_common_prefix_length|distance|absolute_value_difference)$"
)
_FIVE_POINTS = ("Helpfulness", "prometheus_vision", "gpt4_audio_critique")


def main_metrics(names: Sequence[str], method: str) -> list[str]:
    """The likeliest main metrics, in order, for a run that goes by these names.

    >>> main_metrics(["medcalc_bench"], "generation")[0]
    'medcalc_bench_accuracy'
    """
    named_after = [f"{name}_{kind}" for name in names for kind in ("accuracy", "f1", "score")]
    plain_names = [name.replace("_", "") for name in names]
    of_group = [
        metric
        for metric, groups in _GROUPS.items()
        if any(name.startswith(tuple(groups.replace("_", "").split())) for name in plain_names)
    ]
    of_method = ["exact_match"] if method.startswith("multiple_choice") else []
    if method == "language_modeling":
        of_method = ["bits_per_byte"]
    # Many are named after their scenario. WildBench ranks by the rescaled form of its own.
    own = [name for name in named_after if name != "wildbench_score"]
    return [*own, *_OWN_METRICS, *of_group, *of_method, *_COMMON_METRICS]


def meaning_of(metric: str, is_by_jury: bool) -> Meaning:
    if is_by_jury or metric in _FIVE_POINTS:
        return Meaning(0, 5)
    if metric == "bits_per_byte":  # a blind guess takes 8
        return Meaning(0, 16, lower_is_better=True)
    return Meaning(lower_is_better=bool(_LOWER_IS_BETTER.search(metric)) or None)


def derived_stats(stats: Mapping[str, float | None]) -> dict[str, float]:
    """HELM works out `bits_per_byte` only for a whole run, from these statistics of its instances."""
    logprob = stats.get("logprob")
    size = stats.get("num_bytes")
    return {"bits_per_byte": -logprob / size / math.log(2)} if logprob and size else {}


def is_by_reference(metric: str) -> bool:
    """Whether it is computed from the answer alone, so that no grader has a part in it."""
    return bool(_BY_REFERENCE.search(metric))
