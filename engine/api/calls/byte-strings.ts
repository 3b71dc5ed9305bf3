import { InvalidArgumentError } from '../../../format/errors.js';
import type { DocumentView } from '../../store/index.js';
import { isJson } from '../../subdoc/json-validator.js';
import type { DocumentAccess } from '../document-access.js';
import type { AppendOptions } from '../options.js';
import type { MutationResult } from '../results.js';
import { formatOf } from '../transcoders.js';

/** Adds bytes at one end of a document. */
export function join(
  access: DocumentAccess,
  key: string,
  added: Buffer,
  at: 'start' | 'end',
  options: AppendOptions,
): Promise<MutationResult> {
  return access.edit(key, 'present', options, (current) => {
    if (isJsonContainer(current!)) {
      throw new InvalidArgumentError(
        `document ${JSON.stringify(key)} is a JSON object or array, which added bytes would spoil: use mutateIn`,
      );
    }
    const body = Buffer.concat(at === 'end' ? [current!.body, added] : [added, current!.body]);
    const joined = { body, flags: current!.flags, isJson: isJson(body) };
    return { value: joined, expiry: 0, preserveExpiry: true };
  });
}

/** A string or bytes that only happen to look like JSON just now may go on growing. */
function isJsonContainer({ body, flags, isJson: holdsJson }: DocumentView): boolean {
  if (!holdsJson || formatOf(flags) !== 'json') return false;
  const first = body.find((byte) => byte > 0x20);
  return first === 0x7b || first === 0x5b;
}
