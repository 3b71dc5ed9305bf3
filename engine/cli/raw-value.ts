/** Values as their stored bytes and flags. The command line never parses and rewrites a value. */
import type { Transcoder } from '../index.js';

export interface RawValue {
  readonly body: Buffer;
  readonly flags: number;
}

export const rawTranscoder: Transcoder = {
  encode: ({ body, flags }: RawValue): [Buffer, number] => [body, flags],
  decode: (body: Buffer, flags: number): RawValue => ({ body, flags }),
};
