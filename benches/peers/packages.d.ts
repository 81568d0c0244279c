// The peers' packages are not installed where the scripts are checked.
declare module "@earendil-works/*";
declare module "@restatedev/*";
