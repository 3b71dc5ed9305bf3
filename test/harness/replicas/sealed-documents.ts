/** Documents that carry their own checksum, so that one decoded with the wrong codebook shows. */
import { crc32 } from 'node:zlib';
import { Violation } from '../violation.js';
import { styledDocument } from '../workload/styles.js';

export function sealedDocument(style: number, serial: number, filler: string): object {
  const document = styledDocument(style, serial, filler);
  return { ...document, sum: crc32(JSON.stringify(document)) };
}

/** Throws unless `content` is as `sealedDocument` made it. */
export function serialOf(content: unknown): number {
  const { sum, ...document } = { ...(content as { serial: number; sum: number }) };
  if (sum === crc32(JSON.stringify(document))) return document.serial;
  const shown = `${JSON.stringify(content)}`.slice(0, 200);
  throw new Violation('no-invention', `${shown} was read, which no call wrote`);
}
