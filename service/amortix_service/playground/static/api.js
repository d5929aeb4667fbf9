// Requests to the server that served this page. The API key lives in this tab's session storage alone.

const KEY = "amortix.key";
let key = stored(() => sessionStorage.getItem(KEY)) ?? "";

export class Refusal extends Error {
  constructor(status, { code, message, field }) {
    super(message);
    Object.assign(this, { status, code, field });
  }

  /** Whether the same request may work later. */
  get passing() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

/** A refusal is given as the result, or else to `instead`. Any other error is a fault of this page, and is thrown. */
export const orRefusal = (promise, instead = (refusal) => refusal) =>
  promise.catch((error) => (error instanceof Refusal ? instead(error) : Promise.reject(error)));

export const hasKey = () => key !== "";

export function setKey(given) {
  key = given;
  stored(() => (given ? sessionStorage.setItem(KEY, given) : sessionStorage.removeItem(KEY)));
}

/** Where the server is, with any prefix that a proxy put before it. */
export const serverUrl = () => new URL(".", location.href).href.replace(/\/$/, "");
export const referenceOf = (card) => `${card.name}@${card.version}`;
export const modelHash = (reference) => `#/models/${encodeURIComponent(reference)}`;
export const modelPath = (card) => `v1/models/${encodeURIComponent(card.name)}@${encodeURIComponent(card.version)}`;
export const ask = (card, route, body, signal) => request(`${modelPath(card)}/${route}`, body, signal);

export async function request(path, body, signal, method = body ? "POST" : "GET") {
  const headers = {
    ...(key && { Authorization: `Bearer ${key}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  let response, reply;
  try {
    response = await fetch(path, { method, headers, body: JSON.stringify(body), signal });
    reply = await response.json();
  } catch (error) {
    if (signal?.aborted) throw error;
    const message = response
      ? `the server's reply (${response.status}) cannot be read`
      : "the server cannot be reached";
    throw new Refusal(response?.ok === false ? response.status : 0, { code: "unreachable", message });
  }
  if (response.ok) return reply;
  throw new Refusal(response.status, reply.error ?? { message: `the server answered ${response.status}` });
}

// A browser may forbid storage; the key then lasts until the page is reloaded.
function stored(use) {
  try {
    return use();
  } catch {
    return null;
  }
}
