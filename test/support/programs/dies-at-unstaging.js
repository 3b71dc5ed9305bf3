// Loaded into a node. It dies as a transaction that is past its commit point comes to write a document.
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

const MUTATE_IN = 0xd1;
const BODY_FROM_XATTR = 0xd3;

onReaching(Failpoint.RequestAdmitted, ({ opcode, value }) => {
  if (opcode === MUTATE_IN && value[0] === BODY_FROM_XATTR) process.kill(process.pid, 'SIGKILL');
});
