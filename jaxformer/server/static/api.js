// Calls to the server. Every failure is an Error whose message can be shown to the user.

export async function fetchJson(path, options = {}) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new Error("The server cannot be reached. Check that it is still running.");
  }
  const body = await response.json().catch(() => null);
  if (!response.ok || body === null) {
    throw new Error(body?.error ?? `The server sent an unreadable answer (status ${response.status}).`);
  }
  return body;
}

export function postJson(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return fetchJson(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

/** Returns a function that aborts the previous signal and returns a new one. */
export function createSignalSource() {
  let controller = new AbortController();
  return () => {
    controller.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
