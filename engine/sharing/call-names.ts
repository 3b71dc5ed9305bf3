/** The calls by their names, and where their arguments go. */
import type { AnyCall } from '../api/calls/call.js';
import { ON_BUCKET, ON_COLLECTION } from '../api/calls/table.js';
import type { Decoder } from '../api/values.js';

export const BUCKET_CALLS: ReadonlyMap<unknown, AnyCall> = new Map(Object.entries(ON_BUCKET));
export const COLLECTION_CALLS: ReadonlyMap<unknown, AnyCall> = new Map(
  Object.entries(ON_COLLECTION),
);
export const NAMES: ReadonlyMap<AnyCall, unknown> = new Map(
  [...BUCKET_CALLS, ...COLLECTION_CALLS].map(([name, call]) => [call, name]),
);

/** Runs a call with the arguments that were sent, and with the two that never are. */
export function runCall(
  call: AnyCall,
  on: object,
  args: unknown[],
  signal: AbortSignal | undefined,
  decoder: Decoder,
): unknown {
  if (call.stoppable) args.unshift(signal);
  if (call.decodes) args.push(decoder);
  return call.run(on as never, ...(args as never[]));
}
