# A name server on loopback that answers every query for an IPv4 address with 127.0.0.7. It starts
# the command in its arguments, and prints a line when a connection arrives at that address.
use strict;
use IO::Socket::INET;

my $names = IO::Socket::INET->new(LocalAddr => '127.0.0.1:53', Proto => 'udp') or die $!;
my $tunnels = IO::Socket::INET->new(LocalAddr => '127.0.0.7:8443', Listen => 1) or die $!;
exec @ARGV unless fork;
unless (fork) {
    while ($names->recv(my $query, 512)) {
        my ($id, $question) = unpack 'n x10 a*', $query;
        my $is_ipv4 = $question =~ /\0\0\x01\0\x01\z/ ? 1 : 0;
        my $record = pack 'n3 N n C4', 0xc00c, 1, 1, 60, 4, 127, 0, 0, 7;
        $names->send(pack('n6', $id, 0x8180, 1, $is_ipv4, 0, 0) . $question . $record x $is_ipv4);
    }
    exit;
}
$tunnels->accept or die $!;
print "dialled\n";
