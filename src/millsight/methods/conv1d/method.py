"""Fitting `conv1d`, and the registry's entry for it."""

import time
from functools import partial

import torch
from torch import nn
from torch.nn.functional import one_hot

from millsight.methods.conv1d.network import Conv1dNetwork
from millsight.methods.conv1d.settings import Conv1dSettings
from millsight.methods.conv1d.trainer import Conv1dTrainer
from millsight.tabular.method import (
    TabularFitInput,
    TabularFitResult,
    TabularMethod,
)
from millsight.tabular.torch_export import (
    RowStandardizer,
    export_row_graph,
    run_module,
    to_float_tensor,
)
from millsight.training.checkpoint import CheckpointFile


def fit_conv1d(fit_input: TabularFitInput) -> TabularFitResult:
    """Train the network on the rows of `fit_input`, and export it with its standardiser."""
    settings: Conv1dSettings = fit_input.settings
    input_count = fit_input.inputs.shape[1]
    torch.manual_seed(fit_input.seed)
    standardizer = RowStandardizer(fit_input.inputs)
    network = Conv1dNetwork(input_count, settings.channels, fit_input.class_count)
    rows = standardizer(to_float_tensor(fit_input.inputs))
    targets = one_hot(torch.from_numpy(fit_input.targets).long(), fit_input.class_count).float()
    fingerprint = fit_input.compute_fingerprint()

    def train_network(epochs: int, deadline: float) -> float:
        stage_fingerprint = f"{fingerprint}-{network.level_count}"
        checkpoint = CheckpointFile(fit_input.checkpoint_directory, stage_fingerprint)
        trainer = Conv1dTrainer(network, rows, targets, settings, epochs, deadline, checkpoint)
        trainer.train()
        return trainer.get_completed_epochs()

    fusion_epochs = (settings.epochs + 1) // 2 if settings.fusion else 0
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # Batches this small are slower on several.
    try:
        if settings.fusion:
            halfway = (time.monotonic() + fit_input.deadline) / 2
            completed_epochs = train_network(settings.epochs, halfway)
            network.enable_fusion()
            completed_epochs += train_network(fusion_epochs, fit_input.deadline)
        else:
            completed_epochs = train_network(settings.epochs, fit_input.deadline)
    finally:
        torch.set_num_threads(thread_count)

    notes = []
    planned_epochs = settings.epochs + fusion_epochs
    if completed_epochs < planned_epochs:
        notes.append(
            f"Time ran out after {completed_epochs:.1f} of {planned_epochs} epochs; "
            "raise --minutes."
        )
    model = nn.Sequential(standardizer, network, nn.Sigmoid()).eval()
    return TabularFitResult(
        engine="onnx",
        export=partial(export_row_graph, model, input_count),
        predict=partial(run_module, model),
        metadata={"epochs": round(completed_epochs, 2)},
        notes=notes,
    )


METHOD = TabularMethod(Conv1dSettings, fit_conv1d)
