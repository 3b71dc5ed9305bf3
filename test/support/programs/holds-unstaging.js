// Loaded into a server. While its parent asks for it, transactions get past their commit points and no further.
import { Refusal, Status } from '../../../dist/engine/server/protocol/status.js';
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

const MUTATE_IN = 0xd1;
const BODY_FROM_XATTR = 0xd3;
const REMOVE = 0x04;
let isHolding = false;

process.on('message', (message) => {
  isHolding = message === 'hold';
  process.send('done');
});
process.channel.unref();

onReaching(Failpoint.RequestAdmitted, ({ opcode, value }) => {
  const isUnstaging = (opcode === MUTATE_IN && value[0] === BODY_FROM_XATTR) || opcode === REMOVE;
  if (!isHolding || !isUnstaging) return;
  process.send('held');
  throw new Refusal(Status.TemporaryFailure, 'held up by a test');
});
