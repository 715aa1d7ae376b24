<?xml version="1.0"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> ]>
<BIF VERSION="0.3" xmlns="urn:example:xmlbif">
<NETWORK>
<NAME>frost</NAME>
<VARIABLE TYPE="nature">
<NAME>air</NAME>
<OUTCOME>&apos;(-inf--1.5]&apos;</OUTCOME>
<OUTCOME>&apos;(-1.5-4]&apos;</OUTCOME>
<OUTCOME>&apos;(4-inf)&apos;</OUTCOME>
</VARIABLE>
<VARIABLE TYPE="nature"><NAME>ice</NAME><OUTCOME>yes</OUTCOME><OUTCOME>no</OUTCOME></VARIABLE>
<DEFINITION><FOR>air</FOR><TABLE>0.2 0.3 0.5</TABLE></DEFINITION>
<DEFINITION><FOR>ice</FOR><GIVEN>air</GIVEN><TABLE>0.9 0.1 0.4 0.6 0 1</TABLE></DEFINITION>
</NETWORK>
</BIF>
