"""Run the candidates' searches in parallel, on threads or on a Dask cluster.

XGBoost and BLAS release the GIL, so threads share the prepared folds without a copy.
Every fit uses one core, so its result depends neither on the machine nor on concurrent fits.
"""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from joblib import cpu_count
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController
lazy import distributed

from ...runtime.errors import InputError, ServiceError
from ..candidates import Candidate
from .budget import Budget
from .loop import Runner, Search, SearchCallback, SearchOutcome
from .tasks import Workspace
lazy from .worker_plugin import prepare_workers

CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60  # for the first worker to join
MAX_TASK_ATTEMPTS = 3  # the workspace is scattered again after each failure
_get_threadpool_controller = cache(ThreadpoolController)  # Finding the loaded libraries takes longer than a trial.


def _filter_solver_warnings() -> None:
    # Screening stops solvers early on purpose, and a full fit that does not converge becomes a finding.
    warnings.simplefilter("ignore", ConvergenceWarning)
    # scikit-learn sets this filter around its Newton step, which is thread-safe only if the filter is always set.
    warnings.simplefilter("error", LinAlgWarning)


def _prepare_worker() -> None:
    _filter_solver_warnings()
    _get_threadpool_controller().limit(limits=1, user_api="blas")


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit BLAS to one thread, and filter solver warnings, within the context."""
    with warnings.catch_warnings(), _get_threadpool_controller().limit(limits=1, user_api="blas"):
        _filter_solver_warnings()
        yield


def map_in_threads[T](
    task: Callable[[Any], T],
    items: Iterable[Any],
    thread_count: int | None = None,
    cancel: Callable[[], None] = lambda: None,
) -> list[T]:
    """Apply `task` to `items` on threads. On the first error or an interrupt, call `cancel` and re-raise."""
    pool = ThreadPoolExecutor(thread_count or cpu_count())
    try:
        futures = [pool.submit(task, item) for item in items]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        return [future.result() for future in futures]
    except BaseException:
        cancel()
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def search_candidates(
    workspace: Workspace,
    candidates: Sequence[Candidate],
    budget: Budget,
    callbacks: Sequence[SearchCallback] = (),
    scheduler: str | None = None,
) -> list[SearchOutcome]:
    """Return the outcome of each of `candidates`, in order. `scheduler` is the address of a Dask scheduler."""

    def cancel_searches() -> None:
        workspace.is_cancelled = True

    with _open_cluster_runner(workspace, scheduler) if scheduler else _open_local_runner(workspace) as run_task:
        search = Search(workspace=workspace, run_task=run_task, callbacks=callbacks)

        def search_batch(
            batch: Sequence[Candidate], batch_budget: Budget, thread_count: int | None
        ) -> list[SearchOutcome]:
            return map_in_threads(
                lambda candidate: search(candidate, batch_budget), batch, thread_count, cancel_searches
            )

        pending = [candidate for candidate in candidates if not candidate.skip_reason]
        pending.sort(key=lambda candidate: candidate.family.cost)
        if budget.is_timed:
            outcomes = []
            while pending:
                # A family's candidates run concurrently with one deadline, which gives them equal shares of the time.
                batch = [candidate for candidate in pending if candidate.family_name == pending[0].family_name]
                batch_budget = budget.allocate_fraction(_sum_costs(batch) / _sum_costs(pending))
                outcomes += search_batch(batch, batch_budget, len(batch))
                pending = [candidate for candidate in pending if candidate not in batch]
        else:
            # The slowest start first, so that no core is idle at the end.
            outcomes = search_batch(pending[::-1], budget, len(pending) if scheduler else None)
    by_candidate = {outcome.candidate: outcome for outcome in outcomes}
    return [
        by_candidate.get(candidate) or SearchOutcome(candidate, failure=candidate.skip_reason)
        for candidate in candidates
    ]


def _sum_costs(candidates: Sequence[Candidate]) -> float:
    return sum(candidate.family.cost for candidate in candidates)


@contextmanager
def _open_local_runner(workspace: Workspace) -> Iterator[Runner]:
    yield lambda task, *arguments: task(workspace, *arguments)


@contextmanager
def _open_cluster_runner(workspace: Workspace, address: str) -> Iterator[Runner]:
    try:
        client_type = distributed.Client
    except ImportError:
        raise InputError(
            "--scheduler requires Dask. Install this package with its `dask` extra.", code="dask_not_installed"
        ) from None

    def build_cluster_error(error: BaseException) -> ServiceError:
        return ServiceError(
            f"The Dask cluster at {address} failed: {error!r}. Check its scheduler and workers.", code="cluster_failed"
        )

    try:
        client = client_type(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise build_cluster_error(error) from None
    with client, ExitStack() as stack:
        try:
            stack.enter_context(prepare_workers(client, _prepare_worker))
            workspace_futures = [_scatter_workspace(client, workspace)]
        except Exception as error:
            raise build_cluster_error(error) from None
        scatter_lock = threading.Lock()

        def run_task[T](task: Callable[..., T], *arguments: Any) -> T:
            # Dask drops idle replicas of the workspace within seconds, so a lost worker may have had the last one.
            for _ in range(MAX_TASK_ATTEMPTS):
                workspace_future = workspace_futures[-1]
                try:
                    return client.submit(task, workspace_future, *arguments, pure=False).result()
                except (distributed.CancelledError, distributed.KilledWorker, OSError) as error:
                    failure = build_cluster_error(error)
                try:
                    with scatter_lock:
                        if workspace_futures[-1] is workspace_future:
                            workspace_futures.append(_scatter_workspace(client, workspace))
                except Exception:
                    break
            raise failure from None

        yield run_task


def _scatter_workspace(client: Any, workspace: Workspace) -> Any:
    """Broadcast `workspace` to the workers, and return its future."""
    client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    return client.scatter([workspace], broadcast=True, hash=False)[0]
