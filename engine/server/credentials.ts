/** The server's one user, and the ways to prove to be it: SCRAM (RFC 5802), or the password itself. */
import {
  createHash,
  createHmac,
  pbkdf2Sync,
  randomBytes,
  scryptSync,
  timingSafeEqual,
} from 'node:crypto';

const ITERATIONS: number = 4096;
/** By the name of the mechanism, strongest first. */
export const SCRAM_HASHES: ReadonlyMap<string, string> = new Map([
  ['SCRAM-SHA512', 'sha512'],
  ['SCRAM-SHA256', 'sha256'],
  ['SCRAM-SHA1', 'sha1'],
]);

/** The C++ SDK's nonce has spaces, which the RFC does not allow. */
const CLIENT_FIRST: RegExp = /^([ny],,)(n=([^,]*),r=([^,]+)(?:,.*)?)$/s;
const CLIENT_FINAL: RegExp = /^(c=([^,]*),r=([^,]*)(?:,.*)?),p=([^,]*)$/s;

interface ScramKeys {
  stored: Buffer;
  server: Buffer;
}

export interface ScramExchange {
  challenge: string;
  /** The server's own proof, or undefined if the client's is wrong. */
  finish(message: string): string | undefined;
}

export class Credentials {
  readonly #username: string;
  readonly #password: string;
  readonly #salt: Buffer = randomBytes(16);
  readonly #keys: Map<string, ScramKeys> = new Map();

  constructor(username: string, password: string) {
    this.#username = username;
    this.#password = password;
  }

  accepts(username: string, password: string): boolean {
    const isUser = isSame(username, this.#username);
    return isSame(password, this.#password) && isUser;
  }

  /** A key that only those with the same login can work out, and that is slow to guess it from. */
  secretFor(purpose: string): string {
    return scryptSync(this.#password, `${purpose} ${this.#username}`, 32).toString('hex');
  }

  /** Undefined if the message is malformed. A wrong name fails at the end, as a wrong password does. */
  startScram(hash: string, message: string): ScramExchange | undefined {
    const [, header, bare, name, clientNonce] = CLIENT_FIRST.exec(message) ?? [];
    if (header === undefined) return undefined;
    const username = name!.replace(/=2C|=3D/g, (escape) => (escape === '=2C' ? ',' : '='));
    const nonce = clientNonce + randomBytes(18).toString('hex');
    const challenge = `r=${nonce},s=${this.#salt.toString('base64')},i=${ITERATIONS}`;
    const finish = (final: string): string | undefined => {
      const [, signed, binding, echoedNonce, proof] = CLIENT_FINAL.exec(final) ?? [];
      if (binding !== btoa(header) || echoedNonce !== nonce) return undefined;
      const keys = this.#keysFor(hash);
      const transcript = `${bare},${challenge},${signed}`;
      const signature = hmac(hash, keys.stored, transcript);
      const clientKey = Buffer.from(proof!, 'base64').map((byte, at) => byte ^ signature[at]!);
      const isProven = timingSafeEqual(digest(hash, clientKey), keys.stored);
      if (!isSame(username, this.#username) || !isProven) return undefined;
      return `v=${hmac(hash, keys.server, transcript).toString('base64')}`;
    };
    return { challenge, finish };
  }

  /** Derived once, so that a login costs the server next to nothing. */
  #keysFor(hash: string): ScramKeys {
    if (!this.#keys.has(hash)) {
      const { length } = digest(hash, '');
      const salted = pbkdf2Sync(this.#password, this.#salt, ITERATIONS, length, hash);
      const stored = digest(hash, hmac(hash, salted, 'Client Key'));
      this.#keys.set(hash, { stored, server: hmac(hash, salted, 'Server Key') });
    }
    return this.#keys.get(hash)!;
  }
}

/** Takes the same time wherever the two differ. */
function isSame(a: string, b: string): boolean {
  return timingSafeEqual(digest('sha256', a), digest('sha256', b));
}

function digest(hash: string, data: string | Uint8Array): Buffer {
  return createHash(hash).update(data).digest();
}

function hmac(hash: string, key: Buffer, text: string): Buffer {
  return createHmac(hash, key).update(text).digest();
}
