// Every request to the station goes through `sendRequest`.
const API_PREFIX = "/api/v1";
// Without a timeout, a pulled cable would freeze a page that looks current.
const READ_TIMEOUT_MS = 10_000;
const WRITE_TIMEOUT_MS = 60_000;
const UPLOAD_TIMEOUT_MS = 600_000;

export const session = { name: null, role: null, sign_in: false, authenticated: false };
export const isEditor = () => session.role === "editor";
/** Overrides, reviews of a line's defects and promotions need authentication on loopback too. */
export const isAuthenticatedEditor = () => session.authenticated && isEditor();

export class RequestError extends Error {
  /** `status` is the HTTP status, or 0 if no response arrived. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Encodes `query`. An array repeats its parameter, and null or "" omits it. */
export function encodeQuery(query) {
  const parameters = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) {
      if (value != null && value !== "") parameters.append(name, value);
    }
  }
  return String(parameters);
}

export const buildUrl = (path, query = {}) => `${API_PREFIX}${path}?${encodeQuery(query)}`;

/** Resolves to the response's JSON, or rejects with a `RequestError`. `body` is a Blob or a JSON value. */
export async function sendRequest(method, path, { query = {}, body = undefined } = {}) {
  const isUpload = body instanceof Blob;
  const writeTimeout = isUpload ? UPLOAD_TIMEOUT_MS : WRITE_TIMEOUT_MS;
  let response, text;
  try {
    response = await fetch(buildUrl(path, query), {
      method,
      headers: { "Content-Type": isUpload ? "application/octet-stream" : "application/json" },
      body: isUpload ? body : JSON.stringify(body),
      signal: AbortSignal.timeout(method === "GET" ? READ_TIMEOUT_MS : writeTimeout),
    });
    text = await response.text();
  } catch {
    throw new RequestError("The station does not answer.", 0);
  }
  const isJson = text && response.headers.get("Content-Type")?.includes("json");
  const content = isJson ? JSON.parse(text) : null;
  if (response.ok) return content;
  if (response.status === 401 && session.authenticated) location.reload();
  throw new RequestError(content?.detail ?? `The station failed with status ${response.status}.`, response.status);
}

export const getJson = (path, query) => sendRequest("GET", path, { query });
export const postJson = (path, body) => sendRequest("POST", path, { body });
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
