/**
 * How an owner and a bucket that wants to attach each show that they may write the folder.
 *
 * The owner draws a challenge. The bucket creates an empty file in the folder, whose name follows from the
 * challenge, the address and the store's id, and the owner removes it. So the operating system decides, by
 * the rights that hold at that moment. The id keeps out a user who may write the folder and not read its
 * files, and the address keeps a listener that is not the owner from passing the owner's challenge on.
 */
import { createHash, randomBytes } from 'node:crypto';
import { closeSync, existsSync, openSync, readSync, rmSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';
import { decodeFileHeader, FILE_HEADER_BYTES } from '../../format/file-header.js';
import { FolderInUseError } from '../../format/storage-errors.js';
import { MANIFEST_NAMES, PROOF_PREFIX } from '../../wal/folder/store-files.js';
import { errnoOf, unless } from '../../wal/io/disk.js';
import { type Address, addressInFolder, ownersAddress } from './addresses.js';
import { Channel } from './channel.js';
import { frameOf } from './wire.js';
import { FromOwner, PROTOCOL_VERSION, REQUEST_BYTES_MAX, type Terms, ToOwner } from './protocol.js';

const DENIED: readonly string[] = ['EACCES', 'EPERM', 'EROFS'];

export interface Connection {
  channel: Channel;
  pid: number;
  ownerId: string;
}

export interface Welcome {
  folder: string;
  storeId: string;
  ownerId: string;
}

/** The owner's side. It gives undefined if the peer has not shown that it may attach. */
export async function admit(
  channel: Channel,
  address: string,
  { folder, storeId, ownerId }: Welcome,
): Promise<Terms | undefined> {
  const challenge = randomBytes(16).toString('hex');
  channel.send(frameOf(FromOwner.Hello, PROTOCOL_VERSION, process.pid, challenge));
  try {
    const [kind, terms] = (await channel.receive())!.rest() as [number, Terms];
    if (kind !== ToOwner.Proof) return undefined;
    const agreed = { waitIfBusy: terms.waitIfBusy === true, isBucket: terms.isBucket === true };
    unlinkSync(proofPath(folder, storeId, address, challenge));
    channel.lengthMax = REQUEST_BYTES_MAX;
    channel.send(frameOf(FromOwner.Welcome, ownerId));
    return agreed;
  } catch {
    return undefined;
  }
}

/**
 * Connects to the folder's owner. It gives undefined if none listens or `signal` is aborted, and throws
 * if there is one that this caller can never attach to.
 */
export async function dial(
  folder: string,
  terms: Terms,
  signal?: AbortSignal,
): Promise<Connection | undefined> {
  for (const addressOf of [ownersAddress, addressInFolder]) {
    const address = signal?.aborted ? undefined : unless(['ENOENT'], () => addressOf(folder));
    if (address === undefined) continue;
    const channel = Channel.to(address.path);
    const close = (): void => channel.close();
    let connection: Connection | undefined;
    signal?.addEventListener('abort', close);
    try {
      connection = await introduce(channel, address, folder, terms);
      if (connection !== undefined) return connection;
    } finally {
      if (connection === undefined) close();
      signal?.removeEventListener('abort', close);
      address.release();
    }
  }
  return undefined;
}

async function introduce(
  channel: Channel,
  address: Address,
  folder: string,
  terms: Terms,
): Promise<Connection | undefined> {
  const receive = async (): Promise<unknown[]> =>
    channel
      .receive()
      .then((frame) => frame?.rest() ?? [])
      .catch(() => []);
  const [kind, version, pid, challenge] = (await receive()) as number[];
  if (kind !== FromOwner.Hello) return undefined;
  if (version !== PROTOCOL_VERSION) {
    throw new FolderInUseError(
      folder,
      pid,
      `whose settledb is too ${version! > PROTOCOL_VERSION ? 'new' : 'old'} for this one to attach to (protocol ${version}, and here ${PROTOCOL_VERSION}): use the same version in both, or stop that process first`,
    );
  }
  const proof = createProof(folder, pid!, address.name, `${challenge}`);
  if (proof === undefined) return undefined;
  try {
    channel.send(frameOf(ToOwner.Proof, terms));
    const [answer, ownerId] = await receive();
    if (answer !== FromOwner.Welcome || existsSync(proof)) return undefined;
    channel.lengthMax = Infinity;
    return { channel, pid: pid!, ownerId: ownerId as string };
  } finally {
    rmSync(proof, { force: true });
  }
}

/** Undefined if the store has gone. */
function createProof(
  folder: string,
  pid: number,
  address: string,
  challenge: string,
): string | undefined {
  try {
    const storeId = MANIFEST_NAMES.map((name) => storeIdIn(join(folder, name))).find(Boolean);
    if (storeId === undefined) return undefined;
    const path = proofPath(folder, storeId, address, challenge);
    closeSync(openSync(path, 'wx', 0o600));
    return path;
  } catch (error) {
    const obstacle = DENIED.includes(errnoOf(error) ?? '')
      ? 'and only a user who may read its files and write the folder can attach to that'
      : `and attaching to that takes an empty file in the folder: ${(error as Error).message}`;
    throw new FolderInUseError(folder, pid, obstacle);
  }
}

function storeIdIn(path: string): string | undefined {
  const fd = unless(['ENOENT'], () => openSync(path, 'r'));
  if (fd === undefined) return undefined;
  try {
    const header = Buffer.alloc(FILE_HEADER_BYTES);
    readSync(fd, header);
    return decodeFileHeader(header)?.storeId;
  } finally {
    closeSync(fd);
  }
}

function proofPath(folder: string, storeId: string, address: string, challenge: string): string {
  const digest = createHash('sha256').update(`${storeId} ${address} ${challenge}`).digest('hex');
  return join(folder, PROOF_PREFIX + digest.slice(0, 32));
}
