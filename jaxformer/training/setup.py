"""The one set-up step of a run: its settings, data, model and initial state."""

import logging
from dataclasses import asdict, replace
from typing import NamedTuple

import jax

from jaxformer.config import Config
from jaxformer.config_loader import resolve_config_paths
from jaxformer.data.bin_packing import ACCELERATOR_ROW_ALIGNMENT, DEFAULT_ROW_ALIGNMENT
from jaxformer.data.corpus import open_corpora
from jaxformer.data.prepare import PreparedData, prepare_data
from jaxformer.errors import UserError
from jaxformer.inference.requests import check_min_length
from jaxformer.model.transformer import Params, Transformer
from jaxformer.ops import select_ops
from jaxformer.runtime.devices import get_host_device, is_cpu
from jaxformer.runtime.distributed import is_primary_host, run_on_all_hosts, run_on_primary_host
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.adapters import init_adapters
from jaxformer.saved_model.vocabulary import extend_embedding
from jaxformer.tokenizer import Tokenizer
from jaxformer.training import resolve
from jaxformer.training.checkpoints import Checkpoint
from jaxformer.training.frozen import load_frozen_params, save_frozen_params
from jaxformer.training.history import TrainingHistory
from jaxformer.training.optimizer import make_optimizer, make_schedule
from jaxformer.training.resolve import ResolvedRun
from jaxformer.training.run_directory import RunDirectory
from jaxformer.training.step import Trainer, TrainState

logger = logging.getLogger(__name__)


class RunSetup(NamedTuple):
    config: Config
    tokenizer: Tokenizer
    data: PreparedData
    trainer: Trainer
    frozen: Params | None = None
    """The pretrained parameters of a LoRA run, on the host."""

    def make_saved_model(self, params: Params) -> SavedModel:
        return SavedModel.from_run(self.config, jax.device_get(params), self.tokenizer)


def set_up_run(config: Config, directory: RunDirectory) -> tuple[RunSetup, Checkpoint]:
    """Returns the run and its latest or initial state. All hosts call it.

    The primary host writes the settings, the tokenizer and the token cache; the others read them.
    """
    config, train = resolve_config_paths(config), config.train
    ops = run_on_all_hosts(
        lambda: select_ops(
            train.implementation, train.precision, training=True, fine_tuning=bool(train.init_from)
        )
    )
    ops = replace(ops, **run_on_primary_host(lambda: asdict(ops)))  # Hosts' CPUs may differ.

    def load_data(run: ResolvedRun) -> tuple[ResolvedRun, PreparedData]:
        alignment = directory.read_manifest().row_alignment
        data = prepare_data(run.corpora, run.config, run.tokenizer, directory.cache_path, alignment)
        logger.info(data.summary)
        return run, data

    primary = run_on_all_hosts(
        lambda: load_data(_write_run(config, directory)) if is_primary_host() else None
    )
    run, data = run_on_all_hosts(lambda: primary or load_data(_read_run(directory)))
    schedule = make_schedule(run.config.train, data.loader.steps_per_epoch)
    model = Transformer(run.config.model, ops, train.remat)
    trainer = Trainer(model, make_optimizer(run.config.train, schedule, ops), run.config.train)
    frozen = run_on_all_hosts(lambda: load_frozen_params(run, directory))
    setup = RunSetup(run.config, run.tokenizer, data, trainer, frozen)
    return setup, _restore_or_initialize(run, trainer, directory, frozen)


def _write_run(config: Config, directory: RunDirectory) -> ResolvedRun:
    """A resumed run uses its stored tokenizer, so a pretrained model may have moved or changed."""
    is_resuming = directory.has_checkpoint()
    if not config.train.init_from:
        corpora = open_corpora(config.data)
        has_tokenizer = is_resuming or directory.has_tokenizer_for(config, corpora)
        tokenizer = directory.read_tokenizer() if has_tokenizer else None
        run = resolve.resolve_from_scratch(config, corpora, tokenizer)
    elif is_resuming and not config.tokenizer.path:
        stored = directory.read_config()
        languages = stored.data.source, stored.data.target
        model = SavedModel(stored.model, {}, directory.read_tokenizer(), *languages, stored.decode)
        run = resolve.resolve_fine_tuning(config, model)
    else:
        run = resolve.resolve_run(config)
    check_min_length(run.config.decode, run.config.model.block_size)
    if is_resuming:
        directory.check_compatible(run)
        directory.write_config(run.config)
    else:
        directory.initialize(run, DEFAULT_ROW_ALIGNMENT if is_cpu() else ACCELERATOR_ROW_ALIGNMENT)
        save_frozen_params(run, directory)
    return run


def _read_run(directory: RunDirectory) -> ResolvedRun:
    if not directory.path.exists():
        raise UserError(f"{directory.path} does not exist on this host. All hosts must share it.")
    config = directory.read_config()
    return ResolvedRun(config, open_corpora(config.data), directory.read_tokenizer())


def _restore_or_initialize(
    run: ResolvedRun, trainer: Trainer, directory: RunDirectory, frozen: Params | None
) -> Checkpoint:
    def init_params() -> Params:
        if frozen and (rank := run.config.train.lora_rank):
            row_count = directory.read_manifest().added_row_count
            return init_adapters(frozen, rank, row_count, run.config.train.seed)
        return trainer.model.initial_params(jax.random.key(run.config.train.seed))

    def initialize_state() -> TrainState:
        params = init_params() if frozen else run.pretrained_params
        if run.config.train.init_from and not params:  # On a secondary host.
            params = extend_embedding(
                resolve.load_pretrained_model(run.config), run.tokenizer
            ).params
        # An accelerator would take seconds to compile these few operations.
        with jax.default_device(get_host_device()):
            return jax.device_get(jax.jit(trainer.init_state)(params or init_params()))

    checkpoint = directory.checkpoints.restore_latest(
        lambda: jax.eval_shape(lambda: trainer.init_state(init_params()))
    )
    return checkpoint or Checkpoint(run_on_all_hosts(initialize_state), TrainingHistory())
