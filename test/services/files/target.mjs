import { S3Client } from '@aws-sdk/client-s3';
import { files } from 'millrace';
import { server } from '../support/servers.mjs';

export function destination() {
  const { bucket, credentials } = server('minio');
  return files({ bucketUrl: `s3://${bucket}/files-destination`, credentials });
}

export const commitSteps = {
  'just before the intent': false,
  'between two tables': true,
  'just before the marker': true,
};

export function onCommitStep(notify) {
  const send = Reflect.get(Object.getPrototypeOf(S3Client.prototype), 'send');
  let hasStaged = false;
  S3Client.prototype.send = function (command, ...rest) {
    const { Key = '', Body } = command.input;
    if (Body !== undefined) {
      if (hasStaged && Key.includes('/journal/entries/')) notify('just before the intent');
      if (Key.includes('/orders__items/_mr_table/')) notify('between two tables');
      if (Key.includes('/_mr_loads/')) notify('just before the marker');
      hasStaged = Key.includes('/attempts/') || (hasStaged && !Key.includes('/journal/entries/'));
    }
    return send.call(this, command, ...rest);
  };
}
