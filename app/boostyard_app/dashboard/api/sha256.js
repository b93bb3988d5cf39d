// SHA-256, as FIPS 180-4 defines it. The browser's own `crypto.subtle` is absent on plain HTTP at
// any address but localhost, and it cannot hash a large file piece by piece.

const BLOCK_BYTES = 64;

function firstPrimes(count) {
  const primes = [];
  for (let number = 2; primes.length < count; number++) {
    if (primes.every((prime) => number % prime)) primes.push(number);
  }
  return primes;
}

// The standard's constants are the first 32 bits after the point of the roots of the first primes.
const fractionBits = (root) => Math.floor((root % 1) * 2 ** 32);
const INITIAL_STATE = firstPrimes(8).map(Math.sqrt).map(fractionBits);
const ROUND_CONSTANTS = Int32Array.from(firstPrimes(64).map(Math.cbrt).map(fractionBits));

const rotate = (word, bits) => (word >>> bits) | (word << (32 - bits));

export class Sha256 {
  #state = Int32Array.from(INITIAL_STATE);
  #schedule = new Int32Array(64);
  #block = new Uint8Array(BLOCK_BYTES);
  #blockView = new DataView(this.#block.buffer);
  #length = 0;

  /** Add a `Uint8Array` to the message. */
  update(bytes) {
    for (let start = 0; start < bytes.length;) {
      const filled = this.#length % BLOCK_BYTES;
      const piece = bytes.subarray(start, start + BLOCK_BYTES - filled);
      this.#block.set(piece, filled);
      this.#length += piece.length;
      start += piece.length;
      if (this.#length % BLOCK_BYTES === 0) this.#compress();
    }
    return this;
  }

  /** End the message, and return its checksum in hexadecimal. Call this only once. */
  hex() {
    // The padding is a one bit, zeros, and the length in bits, which together fill the last block.
    const zeros = (2 * BLOCK_BYTES - 9 - (this.#length % BLOCK_BYTES)) % BLOCK_BYTES;
    const padding = new Uint8Array(1 + zeros + 8);
    padding[0] = 0x80;
    new DataView(padding.buffer).setBigUint64(1 + zeros, BigInt(this.#length) * 8n);
    this.update(padding);
    return [...this.#state].map((word) => (word >>> 0).toString(16).padStart(8, "0")).join("");
  }

  #compress() {
    const w = this.#schedule;
    for (let t = 0; t < 16; t++) w[t] = this.#blockView.getInt32(4 * t);
    for (let t = 16; t < 64; t++) {
      const sigma0 = rotate(w[t - 15], 7) ^ rotate(w[t - 15], 18) ^ (w[t - 15] >>> 3);
      const sigma1 = rotate(w[t - 2], 17) ^ rotate(w[t - 2], 19) ^ (w[t - 2] >>> 10);
      w[t] = w[t - 16] + sigma0 + w[t - 7] + sigma1;
    }
    let [a, b, c, d, e, f, g, h] = this.#state;
    for (let t = 0; t < 64; t++) {
      const sum1 = rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25);
      const first = (h + sum1 + ((e & f) ^ (~e & g)) + ROUND_CONSTANTS[t] + w[t]) | 0;
      const sum0 = rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22);
      const second = (sum0 + ((a & b) ^ (a & c) ^ (b & c))) | 0;
      h = g;
      g = f;
      f = e;
      e = (d + first) | 0;
      d = c;
      c = b;
      b = a;
      a = (first + second) | 0;
    }
    [a, b, c, d, e, f, g, h].forEach((word, index) => (this.#state[index] += word));
  }
}
