/** Just enough of the binary protocol to log in and misbehave, which the SDK cannot be made to do. */
import { createHash, createHmac, pbkdf2Sync } from 'node:crypto';
import { once } from 'node:events';
import net from 'node:net';
import { vbucketOf } from '../../format/key-hash.js';
import { VBUCKETS_MAX } from '../../format/limits.js';

export interface Login {
  username: string;
  password: string;
}

const HEADER_BYTES: number = 24;
const REPLIES_IN_ANY_ORDER: Buffer = Buffer.of(0, 0x0e);
/** The server has one salt, and deriving the key takes longer than the rest of a login. */
const saltedPasswords: Map<string, Buffer> = new Map();

export function frame(opcode: number, key: string, value: Buffer | string, extras = 0): Buffer {
  const name = Buffer.from(key);
  const bytes = Buffer.concat([Buffer.alloc(HEADER_BYTES + extras), name, Buffer.from(value)]);
  bytes.set([0x80, opcode, 0, name.length, extras]);
  bytes.writeUInt16BE(vbucketOf(name, name.length, VBUCKETS_MAX), 6);
  bytes.writeUInt32BE(bytes.length - HEADER_BYTES, 8);
  return bytes;
}

/** The socket reads nothing more once it has selected the bucket. */
export async function logIn(port: number, { username, password }: Login): Promise<net.Socket> {
  const socket = net.connect(port, '127.0.0.1').on('error', () => undefined);
  const ask = async (request: Buffer): Promise<string> => {
    socket.write(request);
    const [reply] = (await once(socket, 'data')) as [Buffer];
    // 0x21 asks for the next step of a login.
    if (![0, 0x21].includes(reply.readUInt16BE(6))) throw new Error(`refused: ${reply}`);
    return reply.toString('utf8', HEADER_BYTES);
  };
  await ask(frame(0x1f, '', REPLIES_IN_ANY_ORDER));
  const first = `n=${username},r=nonce`;
  const challenge = await ask(frame(0x21, 'SCRAM-SHA256', `n,,${first}`));
  const [nonce, salt, rounds] = challenge.split(',').map((field) => field.slice(2));
  const salted =
    saltedPasswords.get(salt!) ??
    pbkdf2Sync(password, Buffer.from(salt!, 'base64'), Number(rounds), 32, 'sha256');
  saltedPasswords.set(salt!, salted);
  const final = `c=biws,r=${nonce}`;
  const clientKey = createHmac('sha256', salted).update('Client Key').digest();
  const signature = createHmac('sha256', createHash('sha256').update(clientKey).digest())
    .update(`${first},${challenge},${final}`)
    .digest();
  const proof = Buffer.from(clientKey.map((byte, at) => byte ^ signature[at]!));
  await ask(frame(0x22, 'SCRAM-SHA256', `${final},p=${proof.toString('base64')}`));
  await ask(frame(0x89, 'default', ''));
  return socket.pause();
}
