mod causes;
mod chart;
mod faults;
