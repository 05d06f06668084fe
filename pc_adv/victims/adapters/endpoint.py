"""A model behind TF Serving's REST interface."""

import json
import os
import re
import time
import weakref
from pathlib import Path
from typing import Any, ClassVar, Self

import httpx
import numpy as np

from pc_adv.support.errors import InputError, ServerError, first_line, require_count, require_number
from pc_adv.support.terminal import log
from pc_adv.victims.adapters.layout import DESCRIBE_SIGNATURE
from pc_adv.victims.adapters.signatures import ServedModel, TensorInfo, choose_signature

AUTHORIZATION_VARIABLE = "PC_ADV_AUTHORIZATION"
_ADDRESS = re.compile(r"(?P<model>.+/models/[^/:?]+)(?P<pin>/(versions|labels)/[^/:?]+)?(:predict|/metadata)?/?")
_SCHEME = re.compile(r"https?://", re.IGNORECASE)
_BUSY = (429, 503)
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0
# A gateway's rate limit is a 429 too, and more requests would make that worse.
_OUT_OF_MEMORY = re.compile(r"^(?!.*(quota|rate.limit)).*(\bOOM\b|memory|exhausted|allocat)", re.IGNORECASE | re.DOTALL)
_OVER_BATCH_LIMIT = re.compile(r"max(imum)?[ _](input )?batch[ _]size", re.IGNORECASE)


class _TooLargeError(ServerError):
    """A request that might succeed with fewer examples."""

    def __init__(self, url: str, problem: str, cure: str) -> None:
        super().__init__(f"{url} {problem}. {cure}")
        self.problem = problem


class _NotFoundError(ServerError):
    """The server has no such model or version."""


class Connection:
    """JSON requests over one connection.

    Args:
        timeout: Seconds that the server may stay silent.
        retries: Further tries after a 429, a 503 or a dropped connection, with doubling waits.
        rate: At most this many requests a second.
    """

    def __init__(self, timeout: float = 60.0, retries: int = 6, rate: float | None = None) -> None:
        require_number("timeout", timeout, positive=True)
        require_count("retries", retries, minimum=0)
        if rate is not None:
            require_number("rate", rate, positive=True)
        self._secret = os.environ.get(AUTHORIZATION_VARIABLE, "").strip()
        if not (self._secret.isascii() and self._secret.isprintable()):
            raise InputError(f"{AUTHORIZATION_VARIABLE} must be one line of ASCII, such as 'Bearer TOKEN'.")
        self._client = httpx.Client(timeout=timeout, headers={"Authorization": self._secret} if self._secret else None)
        weakref.finalize(self, self._client.close)
        self._retries, self._interval, self._earliest = retries, 1 / rate if rate else 0.0, 0.0

    def request(self, url: str, body: dict[str, Any] | None = None) -> Any:
        """The answer to a GET, or to a POST of `body`."""
        for attempt in range(self._retries + 1):
            time.sleep(max(0.0, self._earliest - time.monotonic()))
            self._earliest = time.monotonic() + self._interval
            try:
                response = self._client.request("POST" if body else "GET", url, json=body)
            except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
                problem, asked_wait = "drops the connection", 0.0
            except httpx.TimeoutException as error:
                raise ServerError(
                    f"{url} does not answer in time. Add #timeout=SECONDS or a smaller #batch=N to the address."
                ) from error
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise ServerError(
                    f"Cannot reach {url}: {self._without_secret(first_line(error))}. "
                    "Check that the server runs, and that this is its REST port (usually 8501)."
                ) from error
            else:
                _raise_if_too_large(url, response)
                if response.status_code not in _BUSY:
                    return self._content(url, response)
                asked = response.headers.get("Retry-After", "")
                problem, asked_wait = f"answers {response.status_code}", float(asked) if asked.isdecimal() else 0.0
            wait = min(max(asked_wait, _FIRST_WAIT * 2**attempt), _LONGEST_WAIT)
            self._earliest = max(self._earliest, time.monotonic() + wait)
        raise ServerError(
            f"{url} still {problem} after {self._retries + 1} tries. "
            "Check the server, slow down with #rate=N, or send less at a time with #batch=N."
        )

    def _content(self, url: str, response: httpx.Response) -> Any:
        try:
            content = response.json()
        except ValueError:
            content = None
        status = response.status_code
        if status == 200 and isinstance(content, dict):
            return content
        if status in (401, 403):
            raise InputError(f"{url} refuses us ({status}). Put its Authorization header in {AUTHORIZATION_VARIABLE}.")
        if not isinstance(content, dict) or "error" not in content:
            raise ServerError(f"{url} answers {status}, and not as TF Serving does. Check the address.")
        said = self._without_secret(str(content["error"])).strip()[:300].rstrip(".")
        if status == 404:
            raise _NotFoundError(f"{url} answers 404: {said}. Check the model's name and version.")
        raise ServerError(f"{url} answers {status}: {said}.")

    def _without_secret(self, text: str) -> str:
        return text.replace(self._secret.split()[-1], "***") if self._secret else text


def _raise_if_too_large(url: str, response: httpx.Response) -> None:
    status = response.status_code
    if status == 429 and _OUT_OF_MEMORY.search(response.text):
        raise _TooLargeError(url, "runs out of memory (429)", "Give the server more, or send smaller inputs.")
    if status == 504:
        cure = "TF Serving allows 30 seconds: raise its rest_api_timeout_in_ms."
        raise _TooLargeError(url, "runs out of time (504)", cure)
    if status == 400 and _OVER_BATCH_LIMIT.search(response.text):
        raise _TooLargeError(url, "refuses a batch over its max_batch_size (400)", "Raise that on the server.")
    if status == 413:
        raise _TooLargeError(url, "refuses so large a request (413)", "Raise the limit of its proxy.")


class Endpoint(ServedModel):
    """Scores from a server. The version that is live at the start is pinned, so one result never mixes two models.

    Args:
        url: Such as `http://127.0.0.1:8501/v1/models/NAME`, perhaps with `/versions/N` or `/labels/L`.
        batch: The most examples in a request. It is halved whenever the server finds a request too large.
        connection: The arguments of `Connection`.
    """

    options: ClassVar = {**ServedModel.options, "batch": int, "rate": float, "timeout": float, "retries": int}

    @classmethod
    def accepts(cls, source: str) -> bool:
        return bool(_SCHEME.match(source)) or ("/v1/models/" in source and not Path(source).exists())

    @classmethod
    def load(cls, source: str, **options: Any) -> Self:
        if not _SCHEME.match(source):
            raise InputError("A server's address starts with http:// or https://.")
        return cls(source, **options)

    def __init__(
        self, url: str, signature: str | None = None, output: str | None = None, batch: int = 64, **connection: Any
    ) -> None:
        require_count("batch", batch)
        if "@" in url.partition("://")[2].partition("/")[0] or "?" in url:
            raise InputError(
                f"The address may hold no password or query, since results record it. Use {AUTHORIZATION_VARIABLE}."
            )
        address = _ADDRESS.fullmatch(url)
        if address is None:
            raise InputError(f"{url} names no model. It should read as http://127.0.0.1:8501/v1/models/NAME.")
        self._connection = Connection(**connection)
        self.address = address["model"] + (address["pin"] or "")
        metadata = self._connection.request(f"{self.address}/metadata")
        try:
            signatures = metadata["metadata"]["signature_def"]["signature_def"]
            self._signature = choose_signature(url, signatures, signature)
            inputs, outputs = (_tensors(signatures[self._signature][side]) for side in ("inputs", "outputs"))
            if version := metadata["model_spec"].get("version"):
                self.address = f"{address['model']}/versions/{int(version)}"
            is_ours = "description" in signatures.get(DESCRIBE_SIGNATURE, {}).get("outputs", {})
            description = json.loads(self._predict(DESCRIBE_SIGNATURE, [0])[0]) if is_ours else {}
        except (LookupError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise ServerError(f"{self.address}/metadata is not TF Serving's metadata. Check the address.") from error
        super().__init__(url, inputs, outputs, output, description)
        self._sha256, self._batch = description.get("sha256"), self.fixed_batch or batch

    def describe(self) -> dict[str, Any]:
        return {"sha256": self._sha256, "address": self.address}

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        answers, done = [], 0
        while done < len(inputs):
            sent = inputs[done : done + self._batch]
            try:
                answers.append(self._scores(sent))
            except _TooLargeError as error:
                if self.fixed_batch or len(sent) == 1:
                    raise
                self._batch = (len(sent) + 1) // 2
                log.warning(f"The server {error.problem}. Going on with {self._batch} examples a request.")
            else:
                done += len(sent)
        return np.concatenate(answers)

    def _scores(self, inputs: np.ndarray) -> np.ndarray:
        sent = np.resize(inputs, (self.fixed_batch or len(inputs), *inputs.shape[1:]))
        answer = self._predict(self._signature, {self.input_name: sent.tolist()})
        try:
            # The server leaves out the name of a lone output.
            scores = np.array(answer[self.output_name] if isinstance(answer, dict) else answer, np.float32)
        except (KeyError, TypeError, ValueError):
            scores = np.empty(0, np.float32)
        if scores.ndim not in (1, 2) or len(scores) != len(sent):
            raise ServerError(f"{self.address} does not answer with one row of {self.output_name} for each example.")
        return scores[: len(inputs)]

    def _predict(self, signature: str, inputs: Any) -> Any:
        body = {"signature_name": signature, "inputs": inputs}
        try:
            return self._connection.request(f"{self.address}:predict", body).get("outputs")
        except _NotFoundError as error:
            # Not a ServerError, since repeating the command would not resume on that version.
            raise InputError(
                f"The model changed on the server during this run: {self.address} is no longer served. TF Serving "
                "keeps only the latest version by default. Start again on the new one, or keep the old one with "
                "model_version_policy and name it in the address."
            ) from error


def _tensors(described: dict[str, Any]) -> dict[str, TensorInfo]:
    tensors = {}
    for name, tensor in described.items():
        shape = tensor.get("tensor_shape", {})
        sizes = tuple(None if int(axis["size"]) < 0 else int(axis["size"]) for axis in shape.get("dim", ()))
        is_float = tensor["dtype"] in ("DT_FLOAT", "DT_DOUBLE")
        tensors[name] = TensorInfo(None if shape.get("unknown_rank") else sizes, is_float)
    return tensors
