// Requests to widget.py. A loaded photo arrives in a reply, and so never enters the widget's saved state.

const CHUNK_BYTES = 60_000; // 80 KB as base64
const MAX_PENDING_CHUNKS = 8;
const MAX_UPLOAD_BYTES = 100e6;
const MAX_UNSCALED_BYTES = 1e6;
const MAX_UPLOAD_SIDE = 2048;
const PING_TIMEOUT_MS = 10_000;
const REQUEST_TIMEOUT_MS = 600_000; // the first description downloads CLIP's text encoder
const TIMEOUT_MESSAGE =
  "Python did not answer. If a cell is running, wait for it. Otherwise, run this cell again.";
const NO_KERNEL_MESSAGE = "These tools need Python: run this cell in a notebook.";

class Kernel {
  // `model` is anywidget's model, or null on a page without a kernel.
  constructor(model, onDisconnect) {
    this.model = model;
    this.onDisconnect = onDisconnect;
    this.pendingRequests = new Map(); // the promise's resolve and reject, by request id
    model?.on("msg:custom", (reply) => this.handleReply(reply));
    model?.on("comm:close", () => this.disconnect());
  }

  // Returns a promise of the result of `_on_TYPE_request(**payload)` in widget.py.
  request(type, payload = {}) {
    this.ping();
    return this.send(type, payload, REQUEST_TIMEOUT_MS);
  }

  // Without a kernel, sending may fail silently. An idle kernel answers at once, so silence reveals that.
  ping() {
    if (!this.pendingRequests.size) this.send("ping", {}, PING_TIMEOUT_MS).catch(() => {});
  }

  send(type, payload, timeout) {
    const timer = setTimeout(() => this.rejectPendingRequests(TIMEOUT_MESSAGE), timeout);
    const reply = new Promise((resolve, reject) => {
      const id = createRandomId();
      this.pendingRequests.set(id, { resolve, reject });
      try {
        this.model.send({ id, type, payload });
      } catch {
        this.disconnect();
      }
    });
    return reply.finally(() => clearTimeout(timer));
  }

  handleReply({ id, result, error }) {
    const request = this.pendingRequests.get(id); // another view of the widget may have sent it
    this.pendingRequests.delete(id);
    if (error) request?.reject(new Error(error));
    else request?.resolve(result);
  }

  disconnect() {
    this.onDisconnect();
    this.rejectPendingRequests(NO_KERNEL_MESSAGE);
  }

  rejectPendingRequests(message) {
    for (const { reject } of this.pendingRequests.values()) reject(new Error(message));
    this.pendingRequests.clear();
  }

  // Sends a photo in chunks, as a server may limit the size of a message. Returns the photo's data.
  async upload(file, name) {
    if (file.size > MAX_UPLOAD_BYTES) throw new Error(`${name} is larger than ${MAX_UPLOAD_BYTES / 1e6} MB.`);
    const blob = await shrinkImage(file);
    const bytes = new Uint8Array(await blob.arrayBuffer());
    const uploadId = createRandomId();
    const requests = [];
    for (let offset = 0; offset < bytes.length; offset += CHUNK_BYTES) {
      const chunk = bytes.subarray(offset, offset + CHUNK_BYTES);
      requests.push(
        this.request("chunk", { upload: uploadId, content: btoa(String.fromCharCode(...chunk)) }),
      );
      await requests.at(-MAX_PENDING_CHUNKS);
    }
    await Promise.all(requests);
    return this.request("upload", { upload: uploadId, name });
  }
}

function createRandomId() {
  return Math.random().toString(36);
}

// Downscales a large image if the browser can decode it. Others, such as HEIC, are returned unchanged.
async function shrinkImage(file) {
  if (file.size <= MAX_UNSCALED_BYTES) return file;
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return file;
  const scale = Math.min(MAX_UPLOAD_SIDE / Math.max(bitmap.width, bitmap.height), 1);
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  const context = canvas.getContext("2d");
  context.fillStyle = "white"; // behind transparent pixels
  context.imageSmoothingQuality = "high";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}
