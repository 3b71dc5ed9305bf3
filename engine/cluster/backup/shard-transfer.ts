/**
 * Takes a shard's pinned files from its active node to a backup. The caller asks `['pin', shard]`, and
 * then for pieces by `[place, offset]`. Both sides make the list of files from the pinned manifest,
 * so no path crosses the wire. The pin lasts as long as the channel.
 */
import { mkdir, open } from 'node:fs/promises';
import { join } from 'node:path';
import { decodeManifest } from '../../../format/manifest.js';
import { malformed } from '../../../format/replication.js';
import { ReplicationError } from '../../../format/storage-errors.js';
import { copiesOf } from '../../../wal/backup/store-copy.js';
import { SEGMENTS_NAME } from '../../../wal/folder/store-files.js';
import { errnoOf, readFullyAsync, withFile } from '../../../wal/io/disk.js';
import type { FileCopy } from '../../../wal/io/file-copy.js';
import { nodeDisk } from '../../../wal/io/node-disk.js';
import type { Channel } from '../../replication/channel.js';
import type { PinnedFiles, Store } from '../../store/index.js';

export const PIN_QUESTION: string = 'pin';
const PIECE_BYTES: number = 1024 * 1024;

/** For the node. `activeStore` throws unless this node has the shard open and holds its lease. */
export async function lendShard(channel: Channel, activeStore: () => Store): Promise<never> {
  const store = activeStore();
  const pin = await store.pinFiles();
  try {
    // Otherwise another node may have acknowledged writes that these files lack.
    if (activeStore() !== store) throw new ReplicationError('the shard has moved');
    const { files } = pin;
    const text = JSON.stringify({ ...files, manifest: files.manifest.toString('base64') });
    channel.send({ answer: { text } });
    const copies = copiesIn(files, store.folder);
    for (;;) {
      const [place, offset] = JSON.parse((await channel.expect('question')).text) as number[];
      const copy = copies[place!];
      if (copy === undefined || !(offset! >= 0 && offset! < copy.length))
        throw malformed('a question about bytes that are not pinned');
      const record = await readPiece(copy, offset!);
      // The pin ends with the store, whose files may then be cut back and written again.
      store.checkOpen();
      channel.send({ readReply: { id: place!, record, failure: '' } });
    }
  } finally {
    pin.release();
  }
}

/** For the caller, on a channel on which both sides have proved themselves. */
export async function pinShard(channel: Channel, shard: number): Promise<PinnedFiles> {
  channel.send({ question: { text: JSON.stringify([PIN_QUESTION, shard]) } });
  const { answer, refusal } = await channel.receive();
  if (answer === undefined) throw failureOf(refusal);
  const files = JSON.parse(answer.text);
  return { ...files, manifest: Buffer.from(files.manifest, 'base64') };
}

/** Nothing is synced or checked: the backup is made from `folder` as from the store's own. */
export async function fetchShard(
  channel: Channel,
  files: PinnedFiles,
  folder: string,
  signal: AbortSignal,
): Promise<void> {
  await mkdir(join(folder, SEGMENTS_NAME), { recursive: true, mode: 0o700 });
  for (const [place, { target, length }] of copiesIn(files, folder).entries()) {
    const file = await open(target, 'ax', 0o600);
    try {
      for (let offset = 0; offset < length; offset += PIECE_BYTES) {
        signal.throwIfAborted();
        channel.send({ question: { text: JSON.stringify([place, offset]) } });
        const { readReply, refusal } = await channel.receive();
        if (readReply?.id !== place) throw failureOf(refusal);
        await file.appendFile(readReply.record);
        if (readReply.record.length < PIECE_BYTES) break;
      }
    } finally {
      await file.close();
    }
  }
}

function copiesIn({ manifest }: PinnedFiles, folder: string): FileCopy[] {
  return copiesOf(decodeManifest(manifest, "the node's manifest"), folder, folder);
}

/** A file that is short or missing is sent as it is, since a backup can do without some. */
async function readPiece({ source, length }: FileCopy, offset: number): Promise<Buffer> {
  const piece = Buffer.allocUnsafe(Math.min(PIECE_BYTES, length - offset));
  return withFile(nodeDisk, source, 'read', (fd) =>
    readFullyAsync(nodeDisk, fd, piece, offset),
  ).catch((error: unknown) =>
    errnoOf(error) === 'ENOENT' ? Buffer.alloc(0) : Promise.reject(error),
  );
}

function failureOf(refusal: { message: string } | undefined): Error {
  return refusal ? new ReplicationError(refusal.message) : malformed('no answer');
}
