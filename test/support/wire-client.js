// A bare client of the binary protocol, for what the SDK never sends or never shows.
import { createHash, createHmac, pbkdf2Sync } from 'node:crypto';
import net from 'node:net';
import { crc32 } from 'node:zlib';
import { serve } from 'settledb/server';
import * as assert from 'uvu/assert';
import { LOGIN } from './served.js';
import { onTimedStore } from './timed-store.js';

/** The number that a timed store has. */
const VBUCKETS = 8;
const NONE = Buffer.alloc(0);

export const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
export const ANY_PORT = { ...LOGIN, port: 0, adminPort: 0 };
/** Tokens, JSON, replies in any order. */
export const FEATURES = hex('0004 000b 000e');
/** The frame extra for PersistToMajority. */
export const DURABLY = hex('11 03');

export function frame(opcode, fields = {}) {
  const { frameExtras = NONE, extras = NONE, datatype = 0, opaque = 0, cas = 0n } = fields;
  const [key, value] = [fields.key, fields.value].map((part) => Buffer.from(part ?? ''));
  const { vbuckets = VBUCKETS } = fields;
  const { vbucket = key.length && ((crc32(key) >>> 16) & 0x7fff) % vbuckets } = fields;
  const bytes = Buffer.concat([Buffer.alloc(24), frameExtras, extras, key, value]);
  bytes.set([0x80, opcode, key.length >> 8, key.length, extras.length, datatype]);
  if (frameExtras.length > 0) bytes.set([0x08, opcode, frameExtras.length]);
  bytes.writeUInt16BE(vbucket, 6);
  bytes.writeUInt32BE(bytes.length - 24, 8);
  bytes.writeUInt32BE(opaque, 12);
  bytes.writeBigUInt64BE(cas, 16);
  return bytes;
}

export const upsert = (key, value, fields) =>
  frame(0x01, { key, value, extras: Buffer.alloc(8), ...fields });

export class WireClient {
  #unread = NONE;
  #wake;
  #isClosed = false;

  constructor(port) {
    this.socket = net.connect({ port, host: '127.0.0.1', noDelay: true }).on('error', () => {});
    this.socket.on('data', (chunk) => {
      this.#unread = Buffer.concat([this.#unread, chunk]);
      this.#wake?.();
    });
    this.socket.on('close', () => {
      this.#isClosed = true;
      this.#wake?.();
    });
  }

  /** The next reply, or 'closed'. */
  async next() {
    const length = () => (this.#unread.length < 24 ? Infinity : 24 + this.#unread.readUInt32BE(8));
    while (this.#unread.length < length()) {
      if (this.#isClosed) return 'closed';
      await new Promise((resolve) => (this.#wake = resolve));
    }
    const bytes = this.#unread.subarray(0, length());
    this.#unread = this.#unread.subarray(bytes.length);
    const hasFrameExtras = bytes[0] === 0x18;
    if (!hasFrameExtras) assert.equal([bytes[0], bytes[2]], [0x81, 0]);
    const extrasAt = 24 + bytes[2];
    const keyAt = extrasAt + bytes[4];
    return {
      status: bytes.readUInt16BE(6),
      opaque: bytes.readUInt32BE(12),
      cas: bytes.readBigUInt64BE(16),
      datatype: bytes[5],
      frameExtras: bytes.subarray(24, extrasAt),
      extras: bytes.subarray(extrasAt, keyAt),
      key: bytes.toString('utf8', keyAt, keyAt + bytes[3]),
      value: bytes.subarray(keyAt + bytes[3]),
    };
  }

  send(...frames) {
    this.socket.write(Buffer.concat(frames));
  }

  ask(bytes) {
    this.send(bytes);
    return this.next();
  }

  async statusOf(bytes) {
    return (await this.ask(bytes)).status;
  }

  /** The status of the last step. On success it has checked the server's proof, which the SDK does not. */
  async scram({ username, password } = LOGIN, bits = 512, alter = (final) => final) {
    const [key, hash] = [`SCRAM-SHA${bits}`, `sha${bits}`];
    const hmac = (secret, text) => createHmac(hash, secret).update(text).digest();
    const first = `n=${username.replaceAll('=', '=3D').replaceAll(',', '=2C')},r=nonce`;
    const challenge = `${(await this.ask(frame(0x21, { key, value: `n,,${first}` }))).value}`;
    const [, nonce, salt, rounds] = /^r=(nonce.+),s=(.+),i=(\d+)$/.exec(challenge);
    const length = hmac('', '').length;
    const salted = pbkdf2Sync(password, Buffer.from(salt, 'base64'), +rounds, length, hash);
    const final = alter(`c=biws,r=${nonce}`);
    const transcript = `${first},${challenge},${final}`;
    const clientKey = hmac(salted, 'Client Key');
    const signature = hmac(createHash(hash).update(clientKey).digest(), transcript);
    const proof = clientKey.map((byte, at) => byte ^ signature[at]).toString('base64');
    const { status, value } = await this.ask(frame(0x22, { key, value: `${final},p=${proof}` }));
    const expected = hmac(hmac(salted, 'Server Key'), transcript).toString('base64');
    if (status === 0) assert.is(`${value}`, `v=${expected}`);
    return status;
  }

  async ready(features = FEATURES) {
    await this.ask(frame(0x1f, { value: features }));
    assert.is(await this.scram(), 0);
    assert.is(await this.statusOf(frame(0x89, { key: 'default' })), 0);
    return this;
  }
}

/** A test body that gets a timed store, with its `server`, `dial()`, `http()` and `metric()`. */
export function onServer(work, options, storeOptions) {
  return onTimedStore(async (store) => {
    const server = await serve(store.bucket, { ...ANY_PORT, ...options });
    const clients = [];
    const dial = () => clients[clients.push(new WireClient(server.port)) - 1];
    const basic = ({ username, password }) =>
      `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}`;
    const http = (path, { login = LOGIN, headers, ...init } = {}) =>
      fetch(server.adminUrl + path, {
        ...init,
        headers: { ...(login && { authorization: basic(login) }), ...headers },
      });
    const metric = async (name) => {
      const lines = (await (await http('/metrics')).text()).split('\n');
      return Number(
        lines
          .find((line) => line.startsWith(`settledb_${name} `))
          ?.split(' ')
          .at(-1),
      );
    };
    try {
      await work({ ...store, server, dial, http, metric });
    } finally {
      for (const { socket } of clients) socket.destroy();
      await server.close();
    }
  }, storeOptions);
}

/** The timer with which a stopping server cuts its connections is set to `ms` in place of 10 s. */
export function withCutOffAfter(ms, close) {
  const real = globalThis.setTimeout;
  globalThis.setTimeout = (callback, delay) => real(callback, delay === 10_000 ? ms : delay);
  try {
    return close();
  } finally {
    globalThis.setTimeout = real;
  }
}

/** A close that waits for the wrong thing then never ends, and that fails its suite. */
export const withoutCutOff = (close) => withCutOffAfter(2 ** 31 - 1, close);
