import { decodeFileHeader, FILE_HEADER_BYTES, hasFileHeader } from '../../format/file-header.js';
import type { StoreFile } from '../../wal/folder/store-files.js';
import { type Disk, readFullyAsync, unless } from '../../wal/io/disk.js';
import type { FileFindings } from './findings.js';

/**
 * Opens a data file and reports what is wrong with it as a whole. Gives a descriptor for the caller
 * to close, unless none of the file's bytes may be used.
 */
export async function openChecked(
  disk: Disk,
  file: StoreFile,
  listedLength: number | undefined,
  findings: FileFindings,
): Promise<number | undefined> {
  const { path } = file;
  const fd = unless(['ENOENT'], () => disk.open(path, 'read'));
  if (fd === undefined) return void findings.damage(path, 0, 'the file is missing');
  let isUsable = false;
  try {
    const size = disk.size(fd);
    const start = await readFullyAsync(disk, fd, Buffer.alloc(FILE_HEADER_BYTES), 0);
    if (!hasFileHeader(start, file)) {
      // Records are not salted, so those of another store would pass every other check.
      if (decodeFileHeader(start))
        return void findings.damage(path, 0, 'another file has its name');
      if (size >= FILE_HEADER_BYTES) findings.damage(path, 0, 'bad file header');
    }
    if (size < (listedLength ?? FILE_HEADER_BYTES))
      findings.damage(path, size, 'the file is cut short');
    isUsable = true;
    return fd;
  } finally {
    if (!isUsable) disk.close(fd);
  }
}
