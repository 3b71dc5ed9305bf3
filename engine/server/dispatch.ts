/** Which requests there are, who may send each, and how a failure becomes a reply. */
import { Datatype } from '../../format/record.js';
import { Failpoint, reach } from '../../wal/tasks/failpoints.js';
import { getReplica, observeSeqno } from './commands/copies.js';
import * as documents from './commands/documents.js';
import * as handshake from './commands/handshake.js';
import { lookupIn } from './commands/lookup-in.js';
import { mutateIn } from './commands/mutate-in.js';
import { cancelScan, continueScan, createScan } from './commands/scans.js';
import { stat } from './commands/stats.js';
import { FRAME_BYTES_MAX, jsonReply, type Request } from './protocol/frame.js';
import { Refusal, Status, statusOf } from './protocol/status.js';
import { type Answer, Feature, type Handler, type Session } from './session.js';

export interface Command {
  /** Its label in the metrics. */
  name: string;
  run: Handler;
  /** Default a selected bucket. */
  needs?: 'nothing' | 'login';
  /** The lengths that its extras may have. Default none. */
  extras?: readonly number[];
  /** Its reply may be as large as a document, however small the request. */
  isRead?: boolean;
  /** A stopping server still answers it, so that scans under way can end. */
  isOfScan?: boolean;
}

const NO_EXTRAS: readonly number[] = [0];

const COMMANDS: ReadonlyMap<number, Command> = new Map<number, Command>([
  [0x1f, { name: 'hello', run: handshake.hello, needs: 'nothing' }],
  [0xfe, { name: 'error_map', run: handshake.errorMap, needs: 'nothing' }],
  [0x20, { name: 'sasl_list', run: handshake.listMechanisms, needs: 'nothing' }],
  [0x21, { name: 'sasl_auth', run: handshake.startLogin, needs: 'nothing' }],
  [0x22, { name: 'sasl_step', run: handshake.finishLogin, needs: 'nothing' }],
  [0x0a, { name: 'noop', run: (request, session) => session.reply(request), needs: 'login' }],
  [0x89, { name: 'select_bucket', run: handshake.selectBucket, needs: 'login' }],
  [0xb5, { name: 'get_config', run: handshake.getConfig, needs: 'login' }],
  [0x10, { name: 'stat', run: stat, needs: 'login' }],
  [0xba, { name: 'get_manifest', run: handshake.getManifest }],
  [0xbb, { name: 'get_collection_id', run: handshake.getCollectionId }],
  [0x00, { name: 'get', run: documents.get, isRead: true }],
  [0xa0, { name: 'exists', run: documents.exists, extras: [0, 1] }],
  [0x01, { name: 'upsert', run: documents.storing('upsert'), extras: [8] }],
  [0x02, { name: 'insert', run: documents.storing('insert'), extras: [8] }],
  [0x03, { name: 'replace', run: documents.storing('replace'), extras: [8] }],
  [0x04, { name: 'remove', run: documents.remove }],
  [0x05, { name: 'increment', run: documents.counting('increment'), extras: [20] }],
  [0x06, { name: 'decrement', run: documents.counting('decrement'), extras: [20] }],
  [0x0e, { name: 'append', run: documents.joining('append') }],
  [0x0f, { name: 'prepend', run: documents.joining('prepend') }],
  [0x1c, { name: 'touch', run: documents.touch, extras: [4] }],
  [0x1d, { name: 'get_and_touch', run: documents.getAndTouch, extras: [4], isRead: true }],
  [0x94, { name: 'get_and_lock', run: documents.getAndLock, extras: [4], isRead: true }],
  [0x95, { name: 'unlock', run: documents.unlock }],
  [0x83, { name: 'get_replica', run: getReplica, isRead: true }],
  [0x91, { name: 'observe_seqno', run: observeSeqno }],
  [0xd0, { name: 'lookup_in', run: lookupIn, extras: [0, 1], isRead: true }],
  [0xd1, { name: 'mutate_in', run: mutateIn, extras: [0, 1, 4, 5, 8, 9] }],
  [0xda, { name: 'scan_create', run: createScan, isOfScan: true }],
  [0xdb, { name: 'scan_continue', run: continueScan, extras: [28], isRead: true, isOfScan: true }],
  [0xdc, { name: 'scan_cancel', run: cancelScan, extras: [16], isOfScan: true }],
]);

const UNSUPPORTED: Command = {
  name: 'unsupported',
  needs: 'login',
  extras: Array.from({ length: 256 }, (_, length) => length),
  run({ opcode }) {
    throw new Refusal(Status.NotSupported, `opcode 0x${opcode.toString(16)} is not supported`);
  },
};

export function commandOf({ opcode }: Request): Command {
  return COMMANDS.get(opcode) ?? UNSUPPORTED;
}

/** A promise that it returns may reject. `failureReply` then gives the reply. */
export function carryOut(command: Command, request: Request, session: Session): Answer {
  if (session.features.has(Feature.ServerDurations)) request.startMs = performance.now();
  try {
    admit(command, request, session);
    if (command.needs !== undefined) return command.run(request, session);
    const change = session.service.backend.changeUnderWay(request.vbucket);
    if (change === undefined) return runOnData(command, request, session);
    return change.then(() => runOnData(command, request, session));
  } catch (error) {
    return failureReply(error, request, session);
  }
}

function runOnData(command: Command, request: Request, session: Session): Answer {
  if (!session.service.backend.isServing)
    throw new Refusal(Status.TemporaryFailure, 'this node has not been able to renew its lease');
  reach(Failpoint.RequestAdmitted, request);
  return command.run(request, session);
}

function admit(
  { name, needs, extras = NO_EXTRAS }: Command,
  request: Request,
  session: Session,
): void {
  if (needs !== 'nothing' && session.login !== 'done') {
    throw new Refusal(Status.NoAccess, 'log in first');
  }
  if (needs === undefined && !session.hasBucket) {
    throw new Refusal(Status.NoBucket, 'select a bucket first');
  }
  if (request.length > FRAME_BYTES_MAX) {
    throw new Refusal(Status.TooBig, `a request may have at most ${FRAME_BYTES_MAX} bytes`);
  }
  if (!extras.includes(request.keyAt - request.extrasAt)) {
    throw new Refusal(Status.Invalid, `${name} takes ${extras.join(' or ')} bytes of extras`);
  }
  if ((request.datatype & ~Datatype.Json) !== 0) {
    throw new Refusal(Status.Invalid, 'a value must come uncompressed, and without xattrs');
  }
}

export function failureReply(error: unknown, request: Request, session: Session): Buffer {
  const { service } = session;
  const status = statusOf(error);
  // With the map the SDK tries the right node at once. Without, it waits for its next poll.
  const reply =
    status === Status.NotMyVBucket
      ? { status, value: service.bucketConfig(), isJson: true }
      : jsonReply({ error: { context: service.explain(error) } }, status);
  return session.reply(request, reply);
}
