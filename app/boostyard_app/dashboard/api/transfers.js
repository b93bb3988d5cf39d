// Uploading and downloading files. Each is checked against the service's checksum.

import { clearProblem, showNotice } from "../problems.js";
import { ApiError, Deadline, send, SILENCE_MS, urlOf, withKey } from "./requests.js";
import { Sha256 } from "./sha256.js";

const BLOB_LIFETIME_MS = 60_000;
// With this type, the service sends the checksum after the file, because it does not know the
// checksum of joined predictions until it has sent them.
const CHECKSUMMED = "application/vnd.boostyard.checksummed";
const CHECKSUM_LENGTH = 64;
const HASHED_AT_ONCE = 1 << 20;

/** Return a file as `{blob, sha256}`, or throw if it does not match its checksum. */
export async function fetchChecked(path, query, signal) {
  const hash = new Sha256();
  // The last bytes may be the checksum, so they are hashed only once later bytes have arrived.
  let tail = new Uint8Array();
  function onChunk(chunk) {
    const bytes = new Uint8Array(tail.length + chunk.length);
    bytes.set(tail);
    bytes.set(chunk, tail.length);
    hash.update(bytes.subarray(0, -CHECKSUM_LENGTH));
    tail = bytes.subarray(-CHECKSUM_LENGTH);
  }
  const { headers, chunks } = await send(path, {
    query,
    signal,
    onChunk,
    headers: { Accept: `${CHECKSUMMED}, */*` },
    silenceMs: SILENCE_MS.transfer,
  });

  const type = headers.get("Content-Type") ?? "";
  const endsInChecksum = type === CHECKSUMMED;
  const expected = endsInChecksum ? String.fromCharCode(...tail) : headers.get("Boostyard-Sha256");
  if (!expected) {
    throw new Error("The file came with no checksum. A proxy may have dropped Boostyard-Sha256.");
  }
  const sha256 = (endsInChecksum ? hash : hash.update(tail)).hex();
  if (sha256 !== expected) {
    throw new Error("The file was damaged on its way, and does not match its checksum. Try again.");
  }
  const blob = new Blob(chunks, { type });
  return { blob: endsInChecksum ? blob.slice(0, -CHECKSUM_LENGTH) : blob, sha256 };
}

/** Save a file. It is fetched here because a plain link can neither send the key nor check it. */
export async function download(path, query, fileName) {
  clearProblem("saved");
  const { blob, sha256 } = await fetchChecked(path, query);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), BLOB_LIFETIME_MS);
  showNotice("saved", "good", `${fileName} matches its SHA-256 checksum, ${sha256}.`);
}

/** Upload a `File`, and return the dataset. `onProgress` is given the number of bytes sent. */
export async function upload(file, idempotencyKey, onProgress, signal) {
  const ended = new AbortController();
  const eitherSignal = AbortSignal.any([signal, ended.signal]);
  try {
    const [dataset, sha256] = await Promise.all([
      sendFile(file, idempotencyKey, onProgress, eitherSignal),
      checksumOf(file, eitherSignal),
    ]);
    if (dataset.sha256 === sha256) return dataset;
    throw new Error("The file was damaged on its way, or it changed while it was being sent.");
  } finally {
    ended.abort();
  }
}

/** This uses XMLHttpRequest, because `fetch` does not report the progress of an upload. */
function sendFile(file, idempotencyKey, onProgress, signal) {
  const request = new XMLHttpRequest();
  const deadline = new Deadline(SILENCE_MS.transfer);
  const headers = { "Content-Type": "application/octet-stream", "Idempotency-Key": idempotencyKey };
  request.open("POST", urlOf("datasets", { name: file.name }));
  for (const header of Object.entries(withKey(headers))) request.setRequestHeader(...header);
  for (const each of [signal, deadline.signal])
    each.addEventListener("abort", () => request.abort());
  request.upload.onprogress = ({ loaded }) => {
    deadline.noteProgress();
    onProgress(loaded);
  };
  return new Promise((resolve, reject) => {
    request.onloadend = () => {
      deadline.end();
      if (request.status === 201) resolve(request.responseText);
      else if (request.status) reject(ApiError.fromResponse(request.status, request.responseText));
      else reject(ApiError.noAnswer());
    };
    request.send(file);
  }).then(JSON.parse);
}

async function checksumOf(file, signal) {
  const hash = new Sha256();
  for (let start = 0; start < file.size; start += HASHED_AT_ONCE) {
    signal.throwIfAborted();
    hash.update(new Uint8Array(await file.slice(start, start + HASHED_AT_ONCE).arrayBuffer()));
  }
  return hash.hex();
}
