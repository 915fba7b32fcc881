// The HTTP API client. The token is stored in localStorage, which unlike a cookie is not shared with other ports.

const TOKEN_STORAGE_KEY = "scenefind-token";

/** A failed request. `status` is the HTTP status, or 0 if there was no response. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Returns `path` with a query string of the truthy `parameters`. */
export function buildUrl(path, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return query ? `${path}?${query}` : path;
}

/** Returns the URL of a hit's "thumbnail", "preview", "file" or "clip". */
export function buildMediaUrl(hit, variant, parameters) {
  return buildUrl(`/v1/media/${encodeURIComponent(hit.id)}/${variant}`, { library: hit.library, ...parameters });
}

/** Returns the JSON response, or throws an `ApiError`. Options other than `token` are passed to `fetch`. */
export async function fetchJson(path, parameters, { token = localStorage.getItem(TOKEN_STORAGE_KEY), ...options } = {}) {
  const headers = token ? { authorization: `Bearer ${token.replace(/[^ -~]/g, "?")}` } : {};
  const response = await fetch(buildUrl(path, parameters), { headers, ...options }).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new ApiError(0, "The server does not answer. Is scenefind still running?");
  });
  const body = await response.json();
  if (!response.ok) throw new ApiError(response.status, body.message);
  return body;
}

/** Exchanges `apiKey`, or else the stored token, for a session token and the cookie that media URLs require. */
export async function createSession(apiKey) {
  const { token } = await fetchJson("/v1/session", {}, { method: "POST", token: apiKey || undefined });
  localStorage.setItem(TOKEN_STORAGE_KEY, token);
}
