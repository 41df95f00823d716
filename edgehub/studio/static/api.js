// HTTP client for the studio's server. URLs are relative, so they include the access token in the page's path.

const NEWLINE = 10;
const OBJECT_URL_LIFETIME_MS = 60_000;

async function post(path, body, signal) {
  const response = await fetch(`api/${path}`, { method: "POST", body, signal }).catch((error) => {
    throw signal?.aborted ? error : new Error("The studio is not running. Start `edgehub studio` again.");
  });
  if (response.ok) return response;
  throw new Error(response.status === 400 ? (await response.json()).error : await response.text());
}

export async function requestJson(path, payload = {}, signal) {
  const response = await post(path, JSON.stringify(payload), signal);
  return response.json();
}

/** Upload an image file, and return the server's record of it: `id`, `name`, `width` and `height`. */
export async function uploadImage(file) {
  const response = await post(`upload?name=${encodeURIComponent(file.name)}`, file);
  return response.json();
}

/** Save the response to `payload` as a browser download, under the name that the server gives it. */
export async function downloadFile(path, payload) {
  const response = await post(path, JSON.stringify(payload));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = decodeURIComponent(response.headers.get("File-Name"));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), OBJECT_URL_LIFETIME_MS);
}

/**
 * Request a preview, whose body is one line of JSON followed by the raw uint8 pixels of each tile.
 * @returns {Promise<object>} The JSON header, with `bytes` added to each of its `tiles`.
 */
export async function requestTiles(path, payload, signal) {
  const response = await post(path, JSON.stringify(payload), signal);
  const bytes = new Uint8Array(await response.arrayBuffer());
  let offset = bytes.indexOf(NEWLINE) + 1;
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, offset)));
  for (const tile of header.tiles) {
    const byteCount = tile.shape.reduce((product, length) => product * length);
    tile.bytes = bytes.subarray(offset, offset + byteCount);
    offset += byteCount;
  }
  return header;
}
