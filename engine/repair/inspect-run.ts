import { saltOf } from '../../format/file-header.js';
import { BLOCK_BYTES_MAX, decodeDirectory } from '../../format/order/run-block.js';
import { marksRemoval } from '../../format/order/sort-key.js';
import type { StoreFile } from '../../wal/folder/store-files.js';
import type { Disk } from '../../wal/io/disk.js';
import { FileWindow } from '../../wal/io/file-window.js';
import type { Item } from './item.js';
import { documentKeyAt } from './run-keys.js';
import { walkBlocks } from './run-walk.js';

/** Each key has the offset of its block, since it shares bytes with the keys before it. */
export async function* runItems(disk: Disk, fd: number, file: StoreFile): AsyncGenerator<Item> {
  const size = disk.size(fd);
  const salt = saltOf(file);
  const window = new FileWindow(disk, fd, size);
  for await (const { offset, length, page } of walkBlocks(window, salt, size)) {
    if (page !== undefined) {
      yield { offset, type: 'block', bytes: length, keys: page.starts.length };
      for (const at of page.starts) {
        const { collectionId, key } = documentKeyAt(page.bytes, at);
        const type = marksRemoval(page.bytes, at) ? 'removal' : 'key';
        yield { offset, type, key: key.toString(), collectionId };
      }
    } else if (offset + length < size) {
      yield { offset, type: 'unreadable', bytes: length };
    } else {
      yield* endItems(await window.from(offset, length), salt, offset);
    }
  }
}

/** What follows the last intact block is the directory, perhaps after a damaged block. */
function* endItems(bytes: Buffer, salt: number, offset: number): Generator<Item> {
  for (let at = 0; at < Math.min(bytes.length, BLOCK_BYTES_MAX); at++) {
    const blocks = decodeDirectory(bytes.subarray(at), salt, offset + at)?.starts.length;
    if (blocks === undefined) continue;
    if (at > 0) yield { offset, type: 'unreadable', bytes: at };
    return yield { offset: offset + at, type: 'directory', bytes: bytes.length - at, blocks };
  }
  yield { offset, type: 'unreadable', bytes: bytes.length };
}
