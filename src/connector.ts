export * from '@millrace/connector';
